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

// `answers` are pairs of a text and a value. Gives the chosen value, or null. The first is the default.
async function ask(parts, answers) {
  await pointerIsUp;
  await new Promise((resolve) => setTimeout(resolve)); // Else the Enter that asked would also answer.
  const buttons = answers.map(([text], place) => make("button", { value: `answer ${place}`, className: place ? "" : "primary" }, text));
  find(".asked", question).replaceChildren(...parts);
  find(".buttons", question).replaceChildren(...buttons, make("button", { value: "" }, "Cancel"));
  const chosen = await showDialog(question, buttons[0]);
  return answers[buttons.findIndex(({ value }) => value === chosen)]?.[1] ?? null;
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

// True to go on, null to stop, or the name of a class to use in place of a `typed` new one.
async function confirmed(before, after, typed) {
  const known = union(classesIn(before), [...before.values()].map((each) => each.class));
  const fresh = classesIn(after).filter((name) => !known.includes(name));
  const already = sureChanges(before);
  const sure = [...sureChanges(after)].filter(([row, name]) => already.get(row) !== name).length;
  if (!fresh.length && !sure) return true;
  const lines = fresh.map((name) => {
    const taking = content.clusters.filter(({ number }) => rulingOf(after, number).class === name);
    const images = taking.reduce((sum, { size }) => sum + size, 0);
    return `“${name}” is a new class, for ${counted(taking.length, "cluster")} of ${counted(images, "image")}.`;
  });
  lines.push(`This changes ${counted(sure, "sure label")}.`);
  const alike = fresh.includes(typed) ? lookAlikes(typed, classesIn(before)) : [];
  const answers = [[fresh.length ? "Create the class" : "Change them", true], ...alike.map((name) => [`Use “${name}”`, name])];
  return ask(lines.map((line) => make("p", {}, line)), answers);
}

// For each conflict the side that is to hold, mine or theirs; or null.
async function chosenSides(mine, theirs, conflicts) {
  const sets = conflicts.map(({ clusters, part }, place) => {
    const said = (entry) => {
      if (part === "verdict") return (clusters[1] === undefined ? "" : `${entry.cluster} `) + verdictInWords(entry);
      if (part === "name") return entry.name ? `named ${entry.name}` : "no name";
      return entry.struck.includes(Number(part)) ? "struck" : "not struck";
    };
    const option = (value, side) => {
      const input = make("input", { type: "radio", name: `conflict-${place}`, value, checked: side === mine });
      return make("label", {}, input, ` ${value}: ${clusters.map((cluster) => said(entryOf(side, cluster))).join(", ")}`);
    };
    const image = content.images[part];
    const title = `Cluster ${clusters.join(" and ")}${image ? `, image ${image.name}` : ""}`;
    return make("fieldset", {}, make("legend", {}, title), ...(image ? [picture(part)] : []), option("Page", mine), option("File", theirs));
  });
  const heading = make("p", {}, `The page and the file disagree on ${counted(conflicts.length, "point")}. Which holds? The other changes of both are kept.`);
  const answer = await ask([heading, ...sets], [["Import with these choices", "Chosen"], ["Take the file's for all", "File"]]);
  return answer && sets.map((set) => ([answer, find(":checked", set).value].includes("File") ? theirs : mine));
}

// With any class that lies under a rejection or a merge, as two sides may differ in that alone.
function verdictInWords(entry) {
  const [merged, label] = [entry.merged_into !== null && inWords(entry), entry.class && `class ${entry.class}`];
  return [merged, entry.rejected && "rejected", label].filter(Boolean).join(", before that ") || "undecided";
}
