// Two people's decisions as one, by what each has changed since they parted. This draws nothing.
//
// A cluster's verdict, its name and each of its strikes is a part with a history: an id for each
// value that it had at an export. Like a commit's, an id is a hash of the value and the ids before.
// So the side whose history holds all of the other's is the newer, and else both have changed it.
const partsOf = (...entries) => union(["verdict", "name"], ...entries.map((each) => [...each.struck.map(String), ...Object.keys(each.history)]));
const historyOf = (entry, part) => entry.history[part] ?? [];

function valueOf(entry, part) {
  const value = { verdict: [entry.class, entry.rejected, entry.merged_into], name: entry.name }[part];
  return JSON.stringify(value ?? entry.struck.includes(Number(part)));
}

// `entry`, with that part as `source` has it.
function withPart(entry, part, source, ids) {
  const { class: label, rejected, merged_into, name } = source;
  const struck = [...entry.struck.filter((row) => row !== Number(part)), ...source.struck.filter((row) => row === Number(part))];
  const value = { verdict: { class: label, rejected, merged_into }, name: { name } }[part] ?? { struck };
  return { ...entry, ...value, history: { ...entry.history, [part]: ids } };
}

// 64-bit FNV-1a. The browser's own digests are not at hand in every file that is opened.
function idOf(earlier, value) {
  let hash = 0xcbf29ce484222325n;
  for (const character of earlier + value) hash = BigInt.asUintN(64, (hash ^ BigInt(character.codePointAt(0))) * 0x100000001b3n);
  return hash.toString(36);
}

// A part's history, up to the value that it has now.
function stamps(entry, part) {
  const [ids, value] = [historyOf(entry, part), valueOf(entry, part)];
  const isStamped = ids.length ? ids.at(-1) === idOf(ids.slice(0, -1), value) : value === valueOf(UNDECIDED, part);
  return isStamped ? ids : [...ids, idOf(ids, value)];
}

function stamped(decisions) {
  const historyNow = (entry) => Object.fromEntries(partsOf(entry).map((part) => [part, stamps(entry, part)]));
  return new Map([...decisions].map(([cluster, entry]) => [cluster, { ...entry, history: historyNow(entry) }]));
}

// The part as `winner` has it, and newer than on either side.
function settled(entry, part, winner, sides) {
  const ids = union(...sides.map((side) => stamps(side, part))).sort();
  return withPart(entry, part, winner, [...ids, idOf(ids, valueOf(winner, part))]);
}

// Mine with what only they have changed, and the conflicts: each a `part` of some `clusters`.
function joined(mine, theirs) {
  const [both, conflicts] = [new Map(mine), []];
  for (const [cluster, other] of theirs) {
    const own = entryOf(mine, cluster);
    let entry = { ...own, shown: union(own.shown, other.shown) };
    for (const part of partsOf(own, other)) {
      const [ours, others] = [stamps(own, part), stamps(other, part)];
      const agree = valueOf(own, part) === valueOf(other, part);
      if (others.every((id) => ours.includes(id))) {
        if (!agree && mayBeWithdrawn(own, other, part)) conflicts.push({ clusters: [cluster], part });
      } else if (ours.every((id) => others.includes(id))) entry = withPart(entry, part, other, others);
      else if (agree) entry = settled(entry, part, own, [own, other]);
      else conflicts.push({ clusters: [cluster], part });
    }
    both.set(cluster, entry);
  }
  return { both, conflicts };
}

// An older file has no histories, so what it leaves blank may be something that it took back.
const mayBeWithdrawn = (own, other, part) =>
  !Object.keys(other.history).length && valueOf(other, part) === valueOf(UNDECIDED, part) &&
  historyOf(own, part).length > 0 && (isNaN(part) || other.shown.includes(Number(part)));

// `sides` has mine or theirs for each conflict.
function resolved(both, mine, theirs, conflicts, sides) {
  const after = new Map(both);
  conflicts.forEach(({ clusters, part }, place) => {
    for (const cluster of clusters) {
      const [winner, ...either] = [sides[place], mine, theirs].map((side) => entryOf(side, cluster));
      after.set(cluster, settled(entryOf(after, cluster), part, winner, either));
    }
  });
  return after;
}

// `target`, as an undo or a redo brings it back from `source`. Only an import's histories go with
// it: the others must keep the exports since, or a withdrawal would look older than what it withdrew.
function broughtBack(target, source, current) {
  const moved = partsOf(target, source).filter((part) => String(historyOf(target, part)) !== String(historyOf(source, part)));
  return { ...target, history: { ...current.history, ...Object.fromEntries(moved.map((part) => [part, historyOf(target, part)])) } };
}
