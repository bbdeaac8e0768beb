// What a person can do, one thing at a time. Each is one step to undo, and says what it did.
const listeners = [];
const say = (text) => (find("#message").textContent = text);
const review = new Review((message) => {
  listeners.forEach((listener) => listener());
  say(message);
});
let queue = Promise.resolve();
const inTurn = (work) => (queue = queue.then(work).catch(reportError));

async function propose(after, text, cluster, typed) {
  const answer = await confirmed(review.decisions, after, typed);
  if (answer === true) review.commit(after, text, cluster);
  if (answer === false) review.changed("Nothing has changed.");
  return answer;
}

// `shown` has the images on the card, which count as seen once a decision is made there.
function actionsOn(number, shown) {
  const own = () => entryOf(review.decisions, number);
  const changed = (changes, decisions = review.decisions) =>
    withChanges(decisions, number, { ...changes, shown: union(own().shown, shown()) });
  const decide = (changes, text, typed) => propose(changed(changes), `Cluster ${number} ${text}`, number, typed);

  const classify = async (name) => {
    const text = (name ? `has the class ${name}` : "has no class") + (name && own().rejected ? ", and is no longer rejected" : "");
    const answer = await decide({ class: name, rejected: own().rejected && !name }, text, name);
    return typeof answer === "string" ? classify(answer) : answer;
  };

  const merge = (text) => {
    if (text === "") return decide({ merged_into: null }, "is no longer merged");
    if (!/^\d+$/.test(text) || !clusterOf.has(Number(text))) return review.changed(`There is no cluster ${text}.`);
    const [from, target] = [own(), rulingOf(review.decisions, Number(text))];
    if (target.cluster === number) return review.changed(`Cluster ${text} is already part of cluster ${number}.`);
    let [decisions, outcome] = [review.decisions, ""];
    if (from.merged_into === null && from.class && !from.rejected && !isDecided(target)) {
      decisions = withChanges(decisions, target.cluster, { class: from.class, name: target.name || from.name });
      outcome = `, which takes its class ${from.class}`;
    } else if (isDecided(from) && inWords({ ...from, merged_into: null }) !== inWords(target)) {
      outcome = `, so “${inWords({ ...from, merged_into: null })}” gives way to “${inWords(target)}”`;
    }
    const after = changed({ merged_into: target.cluster }, decisions);
    return propose(after, `Cluster ${number} is merged into ${target.cluster}${outcome}`, number);
  };

  const actions = {
    class: classify,
    merge,
    name: (name) => decide({ name }, name ? `is named ${name}` : "has no name"),
    reject: () => decide({ rejected: !own().rejected }, own().rejected ? "is no longer rejected" : "is rejected"),
    strike: (row) => {
      const [{ struck }, { name }] = [own(), content.images[row]];
      if (struck.includes(row)) return decide({ struck: struck.filter((each) => each !== row) }, `has ${name} back`);
      return decide({ struck: [...struck, row] }, `has ${name} struck`);
    },
  };
  return (name, value) => inTurn(() => actions[name](value));
}

async function importFile(file) {
  let theirs;
  try {
    theirs = parseDecisions(await file.text());
  } catch (error) {
    return say(`${file.name} was not imported: ${error.message}.`);
  }
  const yielded = await settled(review.decisions, theirs, conflicts(review.decisions, theirs));
  if (!yielded) return say(`${file.name} was not imported.`);
  const after = joined(review.decisions, theirs, yielded);
  const opened = [...theirs.keys()].filter((cluster) =>
    after.get(cluster).merged_into === null && !isDecided(after.get(cluster)) &&
    [theirs, review.decisions].some((each) => entryOf(each, cluster).merged_into !== null));
  const rings = opened.map((cluster) => `; merges formed a ring, so cluster ${cluster} now leads it`).join("");
  return propose(after, `Imported ${counted(theirs.size, "cluster")} from ${file.name}${rings}`, null);
}

function exportFile() {
  const href = URL.createObjectURL(new Blob([decisionsText(review.decisions)], { type: "application/json" }));
  make("a", { href, download: "decisions.json" }).click();
  review.markExported();
}
