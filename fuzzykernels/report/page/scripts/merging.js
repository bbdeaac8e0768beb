// Two people's decisions as one. Like decisions.js, this draws nothing.
const hasVerdict = (entry) => isDecided(entry) || entry.merged_into !== null;

function conflicts(mine, theirs) {
  const struckByOne = (a, b) => a.struck.some((row) => b.shown.includes(row) && !b.struck.includes(row));
  const differ = (a, b) =>
    (hasVerdict(a) && hasVerdict(b) && inWords(a) !== inWords(b)) ||
    (a.name && b.name && a.name !== b.name) || struckByOne(a, b) || struckByOne(b, a);
  return [...theirs.keys()].filter((cluster) => differ(entryOf(mine, cluster), theirs.get(cluster)));
}

// In a conflict mine wins, unless `yielded` has the cluster. What only one side says is kept.
function joined(mine, theirs, yielded) {
  const both = new Map(mine);
  for (const [cluster, other] of theirs) {
    const own = entryOf(mine, cluster);
    const [winner, loser] = yielded.has(cluster) ? [other, own] : [own, other];
    both.set(cluster, {
      ...(hasVerdict(winner) ? winner : loser),
      name: winner.name || loser.name,
      shown: union(own.shown, other.shown),
      struck: union(winner.struck, loser.struck.filter((row) => !winner.shown.includes(row))),
    });
  }
  return withoutChains(both);
}
