// The toolbar and the keys, and the start of the review.
listeners.push(() => {
  const done = content.clusters.filter(({ number }) => isDecided(rulingOf(review.decisions, number))).length;
  const [sure, { isExported, exported }] = [sureChanges(review.decisions).size, review];
  find("#progress").textContent = `${done} of ${clusterOf.size} decided`;
  const saved = !isExported ? "Not exported" : exported ? "Exported" : "";
  find("#exported").textContent = saved + (sure ? `; changes ${counted(sure, "sure label")}` : "");
  find("#exported").classList.toggle("warning", !isExported);
  find("#file-name").textContent = exported?.name ?? "EXPORTED.json";
  Object.assign(find("#undo"), { disabled: !review.done.length && !typing, title: review.done.at(-1)?.text ?? "" });
  Object.assign(find("#redo"), { disabled: !review.undone.length, title: review.undone.at(-1)?.text ?? "" });
  const [names, chosen] = [classesIn(review.decisions), find("#of-class").value];
  find("#class-names").replaceChildren(...names.map((value) => make("option", { value })));
  const options = union([""], names, [chosen]).map((value) => make("option", { value }, value || "any"));
  find("#of-class").replaceChildren(...options);
  find("#of-class").value = chosen;
});

function travel(direction) {
  if (typing && direction === "undo") return takeBackTyping(true);
  if (!typing && typedBefore?.field.isConnected && direction === "redo") return typeAgain();
  if (typing?.field.finish) return say("There is nothing to redo.");
  typing = null;
  inTurn(() => {
    const number = review[direction]()?.cluster ?? null;
    const card = find(`#cluster-${number}`);
    if (number !== null && !viewer.open && !(card && isInView(card))) goTo(number);
  });
}

for (const direction of ["undo", "redo"]) {
  find(`#${direction}`).onmousedown = (event) => event.preventDefault(); // Leaving a field would decide its text.
  find(`#${direction}`).onclick = () => travel(direction);
}
find("#export").onclick = () => inTurn(exportFile);
find("#import").onclick = () => find("#file").click();
find("#file").onchange = ({ target }) => {
  const [file] = target.files;
  typing?.field.finish?.();
  typing = null;
  inTurn(() => importFile(file)).then(() => (target.value = ""));
};

addEventListener("keydown", (event) => {
  const key = event.key.toLowerCase();
  if ((event.ctrlKey || event.metaKey) && !event.altKey && ["z", "y"].includes(key)) {
    event.preventDefault();
    if (!question.open) travel(key === "y" || event.shiftKey ? "redo" : "undo");
  }
  const isBusy = event.target.matches("input") || find("dialog[open]");
  if (isBusy || event.ctrlKey || event.metaKey || event.altKey || !["n", "r", "a"].includes(key)) return;
  event.preventDefault(); // A list that has the focus would pick an option by the letter.
  if (event.repeat) return;
  if (key === "n") return inTurn(goToUndecided);
  const card = cardInView();
  if (!card) return say("No card's typical images are in view, so nothing is decided.");
  mark(card);
  if (find(key === "r" ? ".reject" : ".accept", card).matches(":disabled, [hidden]")) return say(`That key does not apply to cluster ${card.number}.`);
  if (key === "r") card.act("reject");
  else card.act("class", card.suggested).then((isDone) => isDone && inTurn(goToUndecided));
});
addEventListener("beforeunload", (event) => !storage.works && !review.isExported && event.preventDefault());
addEventListener("storage", ({ key }) => {
  if (![STORAGE_KEY, `${STORAGE_KEY}-steps`, `${STORAGE_KEY}-export`].includes(key)) return;
  question.close(""); // It was about decisions that another tab has changed.
  review.load();
});

review.load();
restorePlace();
