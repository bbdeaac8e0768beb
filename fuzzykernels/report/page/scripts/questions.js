// What the page asks before a decision counts.
const question = find("#question");
let pointerIsUp = Promise.resolve();

// A press ends typing, which may raise a question. That must wait, or it would swallow the click.
addEventListener("pointerdown", () => {
  pointerIsUp = new Promise((resolve) => {
    for (const name of ["pointerup", "pointercancel", "contextmenu"]) {
      addEventListener(name, () => setTimeout(resolve), { once: true, capture: true });
    }
  });
}, true);

// The position of the chosen answer, or -1 for Cancel.
async function ask(parts, answers) {
  await pointerIsUp;
  await new Promise((resolve) => setTimeout(resolve)); // Else the Enter that asked would also answer.
  const buttons = answers.map((text, value) => make("button", { value, className: value ? "" : "primary" }, text));
  find(".asked", question).replaceChildren(...parts);
  find(".buttons", question).replaceChildren(...buttons, make("button", { value: -1 }, "Cancel"));
  question.returnValue = -1;
  question.showModal();
  await new Promise((resolve) => question.addEventListener("close", resolve, { once: true }));
  return Number(question.returnValue);
}

function lookAlikes(name, names) {
  const plain = (text) => text.toLowerCase().replace(/[\s_-]/g, "");
  const isNear = (a, b) => {
    let [start, end] = [0, 0];
    const shorter = Math.min(a.length, b.length);
    while (start < shorter && a[start] === b[start]) start++;
    while (end < shorter - start && a.at(-1 - end) === b.at(-1 - end)) end++;
    const differing = Math.max(a.length, b.length) - start - end;
    return differing <= 2 && differing < shorter;
  };
  return names.filter((other) => isNear(plain(name), plain(other))).slice(0, 3);
}

// True to go on, false to stop, or the name of a class to use in place of a `typed` new one.
async function confirmed(before, after, typed) {
  const known = classesIn(before);
  const fresh = classesIn(after).filter((name) => !known.includes(name));
  const already = sureChanges(before);
  const sure = [...sureChanges(after)].filter(([row, name]) => already.get(row) !== name).length;
  if (!fresh.length && !sure) return true;
  const alike = fresh.includes(typed) ? lookAlikes(typed, known) : [];
  const lines = fresh.map((name) => {
    const taking = content.clusters.filter(({ number }) => rulingOf(after, number).class === name);
    const images = taking.reduce((sum, { size }) => sum + size, 0);
    return `“${name}” is a new class, for ${counted(taking.length, "cluster")} of ${counted(images, "image")}.`;
  });
  lines.push(`This changes ${counted(sure, "sure label")}.`);
  const answers = [...alike.map((name) => `Use “${name}”`), fresh.length ? "Create the class" : "Change them"];
  const answer = await ask(lines.map((line) => make("p", {}, line)), answers);
  return alike[answer] ?? answer >= 0;
}

// The clusters where the file's decision is to win, or null for Cancel.
async function settled(mine, theirs, clusters) {
  if (!clusters.length) return new Set();
  const option = (cluster, side, entry) => {
    const input = make("input", { type: "radio", name: `cluster-${cluster}`, value: side, checked: side === "Page" });
    const text = [inWords(entry), entry.name && `named ${entry.name}`, `${entry.struck.length} struck`];
    return make("label", {}, input, ` ${side}: ${text.filter(Boolean).join(", ")}`);
  };
  const sets = clusters.map((cluster) =>
    make("fieldset", {}, make("legend", {}, `Cluster ${cluster}`),
      option(cluster, "Page", entryOf(mine, cluster)), option(cluster, "File", theirs.get(cluster))));
  const heading = make("p", {}, `The page and the file disagree on ${counted(clusters.length, "cluster")}. Which holds?`);
  const answer = await ask([heading, ...sets], ["Import with these choices", "Take all from the file"]);
  if (answer < 0) return null;
  return new Set(clusters.filter((_, place) => answer === 1 || find(":checked", sets[place]).value === "File"));
}
