// The clusters' cards and the toolbar. Cards come a page at a time, so thousands cost no wait.
const CARDS_AT_ONCE = 20;
const ARROWS = { ArrowLeft: -1, ArrowUp: -1, ArrowRight: 1, ArrowDown: 1 };
const refreshers = [];
const review = new Review(refresh);
const say = (text) => (find("#message").textContent = text);
const colour = (number) => `oklch(65% 0.15 ${(250 + 137.5 * number) % 360})`;
const ruling = (number) => review.of(review.of(number).merged_into ?? number);

function refresh(warning) {
  refreshers.forEach((refreshCard) => refreshCard());
  const done = [...inUse].map(ruling).filter((each) => each.class || each.rejected).length;
  find("#progress").textContent = `${done} of ${inUse.size} decided`;
  find("#undo").disabled = !review.earlier.length;
  const given = [...review.decisions.values()].map((each) => each.class).filter(Boolean);
  const names = [...new Set([...content.classes, ...given])];
  find("#classes").replaceChildren(...names.map((value) => make("option", { value })));
  say(warning);
}

function describe(card, cluster) {
  const [size, unsure] = [cluster.size, cluster.unsure].map((count) => count.toLocaleString("en"));
  const mapped = cluster.mapped === null ? "No mapped class." : `Mapped to ${cluster.mapped}.`;
  find(".facts", card).textContent = `Size ${size}; ${unsure} without a sure label. ${mapped}`;
  for (const [number, share] of cluster.mix.filter(([, share]) => share >= 0.005)) {
    const style = `width: ${100 * share}%; background: ${colour(number)}`;
    const textContent = `${content.classes[number]} ${percent(share)}`;
    find(".mix", card).append(make("span", { style }));
    find(".legend", card).append(make("span", { textContent, style: `--class: ${colour(number)}` }));
  }
}

function verdict(own, ruled) {
  const parts = [];
  if (own.merged_into !== null) parts.push(`Merged into ${own.merged_into}`);
  if (ruled.rejected || ruled.class) parts.push(ruled.rejected ? "Rejected" : `Class: ${ruled.class}`);
  if (own.struck.length) parts.push(`${own.struck.length} struck`);
  return parts.join("\n");
}

function addCard(cluster) {
  const card = find("#card").content.firstElementChild.cloneNode(true);
  const part = (name) => find(`.${name}`, card);
  const { number } = cluster;
  const tiles = new Map();
  // An image counts as shown once a decision is made with it on the card.
  const decide = (changes) => {
    const shown = [...new Set([...review.of(number).shown, ...tiles.keys()])];
    review.update(number, { ...changes, shown });
  };
  const addTiles = (kind) => {
    for (const row of cluster[kind]) {
      const tile = make("button", { tabIndex: tiles.size ? -1 : 0, ariaPressed: "false" });
      tile.append(picture(row));
      tile.onclick = () => {
        const { struck } = review.of(number);
        decide({ struck: struck.includes(row) ? struck.filter((each) => each !== row) : [...struck, row] });
      };
      tiles.set(row, part(kind).appendChild(tile));
    }
  };
  const showOthers = () => {
    addTiles("others");
    part("more").hidden = true;
  };

  card.id = `cluster-${number}`;
  describe(card, cluster);
  addTiles("typical");
  addTiles("borderline");
  part("more").hidden = !cluster.others.length;
  part("accept").hidden = cluster.mapped === null;
  part("more").onclick = () => {
    showOthers();
    tiles.get(cluster.others[0]).focus();
  };
  part("galleries").onkeydown = (event) => {
    if (!(event.key in ARROWS) || event.target === part("more")) return;
    const all = [...tiles.values()];
    all[all.indexOf(event.target) + ARROWS[event.key]]?.focus();
    event.preventDefault();
  };
  for (const field of ["name", "class"]) {
    part(field).onchange = () => decide({ [field]: part(field).value.trim().normalize() });
  }
  part("accept").onclick = () => decide({ class: cluster.mapped });
  part("reject").onclick = () => decide({ rejected: !review.of(number).rejected });
  part("merge").onchange = () => {
    const text = part("merge").value.trim();
    if (!text) return decide({ merged_into: null });
    if (!inUse.has(Number(text))) return refresh(`There is no cluster ${text}.`);
    const target = ruling(Number(text)).cluster;
    if (target === number) return refresh(`Cluster ${text} is already part of cluster ${number}.`);
    decide({ merged_into: target });
  };

  const refreshCard = () => {
    const own = review.of(number);
    const ruled = ruling(number);
    if (!part("more").hidden && own.shown.includes(cluster.others[0])) showOthers();
    find("h3", card).textContent = `Cluster ${number}${ruled.name ? `: ${ruled.name}` : ""}`;
    part("verdict").textContent = verdict(own, ruled);
    part("name").value = ruled.name;
    part("class").value = ruled.class;
    part("merge").value = own.merged_into ?? "";
    part("reject").ariaPressed = ruled.rejected;
    for (const name of ["name", "class", "accept", "reject"]) part(name).disabled = own.merged_into !== null;
    card.classList.toggle("decided", Boolean(ruled.class));
    card.classList.toggle("rejected", ruled.rejected);
    tiles.forEach((tile, row) => (tile.ariaPressed = own.struck.includes(row)));
  };
  refreshers.push(refreshCard);
  refreshCard();
  return find("#cards").appendChild(card);
}

function addCards() {
  const cards = content.clusters.slice(refreshers.length, refreshers.length + CARDS_AT_ONCE).map(addCard);
  find("#further").hidden = refreshers.length === inUse.size;
  return cards;
}

find("#further").onclick = () => addCards()[0].focus();
find("#undo").onclick = () => review.undo();
find("#import").onclick = () => find("#file").click();
find("#export").onclick = () => {
  const href = URL.createObjectURL(new Blob([review.text()], { type: "application/json" }));
  make("a", { href, download: "decisions.json" }).click();
};
find("#file").onchange = async ({ target }) => {
  const [file] = target.files;
  try {
    review.replace(parseDecisions(await file.text()));
  } catch (error) {
    say(`${file.name} was not imported: ${error.message}.`);
  }
  target.value = "";
};
addEventListener("keydown", (event) => {
  const isUndo = (event.ctrlKey || event.metaKey) && !event.shiftKey && event.key === "z";
  if (isUndo && event.target.tagName !== "INPUT") review.undo();
});
// Text that is still being typed has not been stored yet.
addEventListener("beforeunload", () => document.activeElement.blur());

addCards();
review.load();
