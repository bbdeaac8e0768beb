// The toolbar and the keys, and the start of the review.
const isUnexported = () => review.decisions.size > 0 && review.exported !== decisionsText(review.decisions);

listeners.push(() => {
  const done = content.clusters.filter(({ number }) => isDecided(rulingOf(review.decisions, number))).length;
  const sure = sureChanges(review.decisions).size;
  find("#progress").textContent = `${done} of ${clusterOf.size} decided`;
  const saved = !review.decisions.size ? "" : isUnexported() ? "Not exported" : "Exported";
  find("#exported").textContent = saved + (sure ? `; changes ${counted(sure, "sure label")}` : "");
  find("#exported").classList.toggle("warning", isUnexported());
  for (const [name, steps] of [["#undo", review.done], ["#redo", review.undone]]) {
    Object.assign(find(name), { disabled: !steps.length, title: steps.at(-1)?.text ?? "" });
  }
  const [names, chosen] = [classesIn(review.decisions), find("#of-class").value];
  find("#class-names").replaceChildren(...names.map((value) => make("option", { value })));
  const options = union([""], names, [chosen]).map((value) => make("option", { value }, value || "any"));
  find("#of-class").replaceChildren(...options);
  find("#of-class").value = chosen;
});

function travel(direction) {
  const field = document.activeElement;
  if (field.isTyped && direction === "undo") {
    field.isTyped = false;
    return review.changed("Took back your typing.");
  }
  inTurn(() => {
    const number = review[direction]()?.cluster ?? null;
    const card = find(`#cluster-${number}`);
    if (number !== null && !viewer.open && !(card && isInView(card))) goTo(number);
  });
}

find("#undo").onclick = () => travel("undo");
find("#redo").onclick = () => travel("redo");
find("#export").onclick = () => inTurn(exportFile);
find("#import").onclick = () => find("#file").click();
find("#file").onchange = ({ target }) => {
  const [file] = target.files;
  inTurn(() => importFile(file)).then(() => (target.value = ""));
};

addEventListener("keydown", (event) => {
  const key = event.key.toLowerCase();
  if ((event.ctrlKey || event.metaKey) && !event.altKey && ["z", "y"].includes(key)) {
    event.preventDefault(); // The browser's own undo would change another card's text.
    if (!question.open) travel(key === "y" || event.shiftKey ? "redo" : "undo");
  }
  const isTyping = event.target.matches("input, select") || find("dialog[open]");
  if (isTyping || event.ctrlKey || event.metaKey || event.altKey || event.repeat) return;
  const card = cardInView();
  const canUse = (name) => card && !find(name, card).matches(":disabled, [hidden]");
  if (key === "n") inTurn(goToUndecided);
  if (key === "r" && canUse(".reject")) mark(card), card.act("reject");
  if (key === "a" && canUse(".accept")) mark(card), card.act("class", card.suggested).then(() => inTurn(goToUndecided));
});
// The same from the browser's menu.
addEventListener("beforeinput", (event) => {
  if (!event.inputType.startsWith("history")) return;
  event.preventDefault();
  travel(event.inputType === "historyUndo" ? "undo" : "redo");
});
addEventListener("beforeunload", (event) => !storage.works && isUnexported() && event.preventDefault());
addEventListener("storage", ({ key }) => {
  if (![STORAGE_KEY, `${STORAGE_KEY}-steps`, `${STORAGE_KEY}-exported`].includes(key)) return;
  if (question.open) question.close(-1); // It was about decisions that another tab has changed.
  review.load();
});

review.load();
restorePlace();
