// Two people's decisions as one, by what each has changed since they parted. This draws nothing.
//
// A cluster's verdict, its name and each of its strikes is a part with a history: an id for each
// value that it had at an export. An id is a hash of the value and the ids before, behind a mark of
// that export, so that two people's like decisions differ. The side whose history holds all of the
// other's is the newer, and else both have changed the part.
const partsOf = (...entries) => union(["verdict", "name"], ...entries.map((each) => [...each.struck.map(String), ...Object.keys(each.history)]));
const historyOf = (entry, part) => entry.history[part] ?? [];

function valueOf(entry, part) {
  const value = { verdict: [entry.class, entry.rejected, entry.merged_into, entry.lends], name: entry.name }[part];
  return JSON.stringify(value ?? entry.struck.includes(Number(part)));
}

// `entry`, with that part as `source` has it.
function withPart(entry, part, source, ids) {
  const { class: label, rejected, merged_into, lends, name } = source;
  const struck = [...entry.struck.filter((row) => row !== Number(part)), ...source.struck.filter((row) => row === Number(part))];
  const value = { verdict: { class: label, rejected, merged_into, lends }, name: { name } }[part] ?? { struck };
  return { ...entry, ...value, history: { ...entry.history, [part]: ids } };
}

// 64-bit FNV-1a. The browser's own digests are not at hand in every file that is opened.
function idOf(earlier, value) {
  let hash = 0xcbf29ce484222325n;
  for (const character of earlier + value) hash = BigInt.asUintN(64, (hash ^ BigInt(character.codePointAt(0))) * 0x100000001b3n);
  return hash.toString(36);
}

// A part's history, up to the value that it has now. With no `mark`, every page gives the same.
function stamps(entry, part, mark = "") {
  const [ids, value] = [historyOf(entry, part), valueOf(entry, part)];
  const isStamped = ids.length ? String(ids.at(-1)).endsWith(idOf(ids.slice(0, -1), value)) : value === valueOf(UNDECIDED, part);
  return isStamped ? ids : [...ids, mark + idOf(ids, value)];
}

function stamped(decisions, mark) {
  const historyNow = (entry) => Object.fromEntries(partsOf(entry).map((part) => [part, stamps(entry, part, mark)]));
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
        if (!agree && theirs.isOlder && mayBeWithdrawn(own, other, part)) conflicts.push({ clusters: [cluster], part });
      } else if (ours.every((id) => others.includes(id))) entry = withPart(entry, part, other, others);
      else if (agree) entry = settled(entry, part, own, [own, other]);
      else conflicts.push({ clusters: [cluster], part });
    }
    both.set(cluster, entry);
  }
  return { both, conflicts };
}

// A class that one side has newly lent through a merge is its decision on the leader too.
function overruledLoans(both, mine, theirs) {
  const found = new Map();
  for (const [side, other] of [[mine, theirs], [theirs, mine]]) {
    for (const { cluster, merged_into } of side.values()) {
      const [before, after] = [rulingOf(side, cluster), rulingOf(both, cluster)];
      const verdictIn = (each) => valueOf(entryOf(each, cluster), "verdict");
      const isNewLoan = merged_into !== null && before.class && before.giver === cluster && verdictIn(side) !== verdictIn(other);
      if (!isNewLoan || verdictIn(both) !== verdictIn(side) || after.class === before.class) continue;
      found.set(after.leader, union(found.get(after.leader) ?? [], [cluster, after.leader, after.giver ?? cluster]));
    }
  }
  return [...found.values()].map((clusters) => ({ clusters, part: "verdict" }));
}

// An older file has no histories, so what it leaves blank may be something that it took back.
const mayBeWithdrawn = (own, other, part) =>
  valueOf(other, part) === valueOf(UNDECIDED, part) && historyOf(own, part).length > 0 && (isNaN(part) || other.shown.includes(Number(part)));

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

// `target`, as an undo or a redo brings it back from `source`. Only an import's histories go with it,
// and only if no export has added to them: a withdrawal must not look older than what it withdrew.
function broughtBack(target, source, current) {
  const isAsLeft = (part) => String(historyOf(current, part)) === String(historyOf(source, part));
  const history = partsOf(target, current).map((part) => [part, historyOf(isAsLeft(part) ? target : current, part)]);
  return { ...target, history: Object.fromEntries(history) };
}
