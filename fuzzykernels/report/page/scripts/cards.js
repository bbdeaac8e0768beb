// A cluster's card. It draws the decisions, and leaves changing them to actions.js.
const labelsWord = content.tally.toLowerCase();
const FIELDS = ["name", "class", "merge"];

// The tile that an arrow key leads to: the next in order, or the nearest in the next row.
function tileBeside(tiles, from, key) {
  const step = { ArrowLeft: -1, ArrowUp: -1, ArrowRight: 1, ArrowDown: 1 }[key];
  if (key === "ArrowLeft" || key === "ArrowRight") return tiles[tiles.indexOf(from) + step];
  const { left, top } = from.getBoundingClientRect();
  const away = (tile, box = tile.getBoundingClientRect()) => [step * (box.top - top), Math.abs(box.left - left)];
  return tiles.filter((tile) => away(tile)[0] > 1).sort((a, b) => away(a)[0] - away(b)[0] || away(a)[1] - away(b)[1])[0];
}

function describe(card, cluster) {
  const unsure = cluster.unsure.toLocaleString("en");
  find(".facts", card).textContent = `${counted(cluster.size, "image")}; ${unsure} without a sure label`;
  if (cluster.is_novel) find(".novel", card).textContent = `Possible new class: among the least like any labelled one (novelty ${cluster.novelty.toFixed(2)})`;
  for (const [number, share] of cluster.mix) {
    find(".mix", card).append(make("span", { style: `width: ${100 * share}%; background: ${colour(number)}` }));
    const key = { style: `--class: ${colour(number)}`, title: content.classes[number] };
    find(".legend", card).append(make("span", key, `${percent(share)} ${content.short[number]}`));
  }
  const rest = 1 - cluster.mix.reduce((sum, [, share]) => sum + share, 0);
  if (cluster.mix.length && rest >= 0.005) find(".legend", card).append(make("span", { style: "--class: var(--line)" }, `${percent(rest)} others`));
  if (!cluster.mix.length && content.classes.length) find(".legend", card).append(`No ${labelsWord}; the class is the model's guess.`);
}

function verdict(own, ruling) {
  const parts = own.merged_into === null ? [] : [`Merged into ${own.merged_into}`];
  if (isDecided(ruling)) parts.push(ruling.rejected ? "Rejected" : `Class: ${ruling.class}`);
  if (own.struck.length) parts.push(`${own.struck.length} struck`);
  return parts.join("; ");
}

function makeCard(cluster, goTo) {
  const card = find("#card").content.firstElementChild.cloneNode(true);
  const part = (name) => find(`.${name}`, card);
  const { number } = cluster;
  const [tiles, suggested] = [new Map(), content.classes[cluster.suggested]];
  const act = actionsOn(number, () => [...tiles.keys()]);
  const striking = {
    isStruck: (row) => entryOf(review.decisions, number).struck.includes(row),
    toggle: (row) => act("strike", row),
  };

  const addTiles = (kind) => {
    for (const row of cluster[kind]) {
      const image = enlargeable(row, () => view([...tiles.keys()], row, striking));
      const title = `Strike ${content.images[row].name}`;
      const strike = make("button", { className: "strike", tabIndex: -1, title, onclick: () => striking.toggle(row) }, "✕");
      image.tabIndex = tiles.size ? -1 : 0;
      image.addEventListener("keyup", (event) => event.key === " " && event.preventDefault());
      image.onkeydown = (event) => {
        if (event.key === " ") event.repeat || striking.toggle(row);
        else if (event.key.startsWith("Arrow")) tileBeside([...tiles.values()], tiles.get(row), event.key)?.firstChild.focus();
        else return;
        event.preventDefault();
      };
      tiles.set(row, part(kind).appendChild(make("div", { className: "tile" }, image, strike)));
    }
  };
  const showOthers = () => {
    if (!tiles.has(cluster.others[0])) addTiles("others");
    part("more").textContent = "Random members";
  };
  const similar = cluster.similar.map((other) => {
    const rows = clusterOf.get(other).typical;
    const link = make("button", { className: "link", onclick: () => goTo(other) }, make("span"));
    const join = make("button", { className: "join", title: `Merge this cluster into ${other}` }, "Merge");
    join.onclick = () => act("merge", String(other));
    part("similar").append(make("div", {}, enlargeable(rows[0], () => view(rows, rows[0])), join, link));
    return [other, link.firstChild];
  });

  Object.assign(card, { id: `cluster-${number}`, number, act, suggested });
  describe(card, cluster);
  addTiles("typical");
  addTiles("borderline");
  Object.assign(part("more"), { hidden: !cluster.others.length, onclick: showOthers });
  const textContent = `Accept ${content.short[cluster.suggested]}`;
  Object.assign(part("accept"), { hidden: suggested === undefined, textContent, title: suggested });
  part("accept").onclick = () => act("class", suggested);
  part("reject").onclick = () => act("reject");
  for (const name of FIELDS) decidesWith(part(name), (text) => act(name, text));

  card.refresh = () => {
    const [own, ruling] = [entryOf(review.decisions, number), rulingOf(review.decisions, number)];
    if (cluster.others.some((row) => own.shown.includes(row) || own.struck.includes(row))) showOthers();
    find("h3", card).textContent = `Cluster ${number}${ruling.name ? `: ${ruling.name}` : ""}`;
    part("verdict").textContent = verdict(own, ruling);
    part("stays").textContent = stayingInWords(review.decisions, number);
    for (const [name, value] of [["name", ruling.name], ["class", ruling.class], ["merge", own.merged_into ?? ""]]) {
      part(name).decided = String(value);
      if (!isTyped(part(name)) && part(name).value !== String(value)) part(name).value = value;
    }
    part("reject").setAttribute("aria-pressed", ruling.rejected);
    for (const name of ["name", "class", "accept", "reject"]) part(name).disabled = own.merged_into !== null;
    card.classList.toggle("decided", isDecided(ruling));
    card.classList.toggle("rejected", ruling.rejected);
    tiles.forEach((tile, row) => {
      tile.classList.toggle("struck", own.struck.includes(row));
      tile.lastChild.setAttribute("aria-pressed", own.struck.includes(row));
    });
    for (const [other, text] of similar) {
      const its = rulingOf(review.decisions, other);
      const guess = content.short[clusterOf.get(other).suggested];
      const label = content.short[content.classes.indexOf(its.class)] ?? its.class;
      text.textContent = `${other}: ${its.name || label || (its.rejected || !guess ? inWords(its) : `${guess}?`)}`;
    }
  };
  card.refresh();
  return card;
}
