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
  if (answer === null) review.changed("Nothing has changed.");
  return answer;
}

function stayingInWords(decisions, cluster) {
  const { length } = sureLabels(decisions, cluster).staying;
  return length ? `${counted(length, "sure label")} of another class ${length === 1 ? "stays" : "stay"}` : "";
}

// `onCard` gives the images there. They count as seen with a verdict, as that may change their labels.
function actionsOn(number, onCard) {
  const [own, ruling] = [() => entryOf(review.decisions, number), () => rulingOf(review.decisions, number)];
  const decide = (changes, text, typed) => {
    const isSeen = !ruling().class || changes.class || Number.isInteger(changes.merged_into);
    const after = withChanges(review.decisions, number, { ...changes, shown: union(own().shown, isSeen ? onCard() : []) });
    const isVerdict = !("name" in changes || "struck" in changes);
    const staying = isVerdict && stayingInWords(after, number);
    return propose(after, `Cluster ${number} ${text(rulingOf(after, number))}${staying ? `; ${staying}` : ""}`, number, typed);
  };
  const lent = (what) => review.changed(`That ${what} comes from a cluster that is merged into this one. Type another, or clear that merge.`);

  const classify = async (name) => {
    if (!name && !own().class) return lent("class");
    const text = (now) => {
      if (name) return `has the class ${name}${own().rejected ? ", and is no longer rejected" : ""}`;
      return now.class ? `has the class ${now.class} of cluster ${now.giver}` : "has no class";
    };
    const answer = await decide({ class: name, rejected: own().rejected && !name }, text, name);
    return typeof answer === "string" ? classify(answer) : answer;
  };

  const merge = (text) => {
    if (text === "") return decide({ merged_into: null, lends: false }, (now) => `is no longer merged (${inWords(now)})`);
    const [target, before] = [Number(text), ruling()];
    if (!/^\d+$/.test(text) || !clusterOf.has(target)) return review.changed(`There is no cluster ${text}.`);
    if (linksFrom(review.decisions, target).includes(number)) return review.changed(`Cluster ${text} is already part of cluster ${number}.`);
    const lends = !isDecided(rulingOf(review.decisions, target));
    const outcome = (now) => {
      if (now.class && lends) return `, which takes its class ${now.class}`;
      return isDecided(before) && inWords(before) !== inWords(now) ? `, so “${inWords(before)}” gives way to “${inWords(now)}”` : "";
    };
    return decide({ merged_into: target, lends }, (now) => `is merged into ${target}${outcome(now)}`);
  };

  const actions = {
    class: classify,
    merge,
    name: (name) => (name || own().name ? decide({ name }, (now) => (now.name ? `is named ${now.name}` : "has no name")) : lent("name")),
    reject: () => decide({ rejected: !own().rejected }, (now) => (now.rejected ? "is rejected" : "is no longer rejected")),
    strike: (row) => {
      const [{ struck }, { name }] = [own(), content.images[row]];
      if (struck.includes(row)) return decide({ struck: struck.filter((each) => each !== row) }, () => `has ${name} back`);
      return decide({ struck: [...struck, row] }, () => `has ${name} struck`);
    },
  };
  return (name, value) => {
    typing?.field.finish?.();
    typing = null; // A search that was typed is no longer the last thing done.
    return inTurn(() => actions[name](value));
  };
}

async function importFile(file) {
  let theirs;
  try {
    theirs = parseDecisions(await file.text());
  } catch (error) {
    return say(`${file.name} was not imported: ${error.message}.`);
  }
  const mine = review.decisions;
  let { both, conflicts } = joined(mine, theirs);
  let [isAnswered, hasSeenLoans] = [false, false];
  for (;;) {
    // Where each side has merged the other way round, they disagree on which cluster rules.
    if (!conflicts.length && ringIn(both)) conflicts = [{ clusters: ringIn(both), part: "verdict" }];
    if (!conflicts.length && !hasSeenLoans) [conflicts, hasSeenLoans] = [overruledLoans(both, mine, theirs), true];
    if (!conflicts.length) break;
    const sides = await chosenSides(mine, theirs, conflicts);
    if (!sides) return say(`${file.name} was not imported.`);
    [both, conflicts, isAnswered] = [resolved(both, mine, theirs, conflicts, sides), [], true];
  }
  const shownIn = (each, number) => {
    const [{ merged_into, struck }, { leader, giver, ...ruling }] = [entryOf(each, number), rulingOf(each, number)];
    return JSON.stringify([merged_into, ascending(struck), ruling]);
  };
  const changed = content.clusters.filter(({ number }) => shownIn(mine, number) !== shownIn(both, number)).length;
  if (isAnswered) review.markAnswered();
  return propose(both, `Imported ${file.name}, which changes ${counted(changed, "cluster")}`, null);
}

function exportFile() {
  const [download, text] = review.export();
  make("a", { href: URL.createObjectURL(new Blob([text], { type: "application/json" })), download }).click();
}
