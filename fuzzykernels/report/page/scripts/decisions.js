// Decisions as plain data: a Map from a cluster's number to its entry, never changed in place.
// report/reviewing/decisions.py reads the same file.
const FORMAT = 1;
const UNDECIDED = { name: "", class: "", rejected: false, merged_into: null, shown: [], struck: [] };
const clusterOf = new Map(content.clusters.map((cluster) => [cluster.number, cluster]));

const union = (...lists) => [...new Set(lists.flat())];
const entryOf = (decisions, cluster) => decisions.get(cluster) ?? { cluster, ...UNDECIDED };
const rulingOf = (decisions, cluster) => entryOf(decisions, entryOf(decisions, cluster).merged_into ?? cluster);
const isDecided = (entry) => Boolean(entry.class || entry.rejected);
const classesIn = (decisions) => union(content.classes, [...decisions.values()].map((each) => each.class).filter(Boolean));

function inWords(entry) {
  if (entry.merged_into !== null) return `merged into ${entry.merged_into}`;
  return entry.rejected ? "rejected" : entry.class ? `class ${entry.class}` : "undecided";
}

function decisionsText(decisions) {
  const clusters = [...decisions.values()].sort((a, b) => a.cluster - b.cluster);
  return JSON.stringify({ format: FORMAT, run: content.run, clusters }) + "\n";
}

function parseDecisions(text) {
  const refuseUnless = (holds, cause) => {
    if (!holds) throw new Error(cause);
  };
  let file;
  try {
    file = JSON.parse(text);
  } catch {
    throw new Error("it is damaged, or is not JSON");
  }
  refuseUnless(file?.run && Array.isArray(file.clusters), "it is not a file of decisions");
  refuseUnless(file.format === FORMAT, `it has format ${file.format}, and this page reads ${FORMAT}`);
  refuseUnless(file.run === content.run, "it belongs to another run");
  const isRows = (rows) =>
    Array.isArray(rows) && rows.every((row) => Number.isInteger(row) && row >= 0 && row < content.size);
  const found = new Map();
  for (const entry of file.clusters) {
    const each = { ...UNDECIDED, ...entry };
    const isWhole =
      clusterOf.has(each.cluster) && !found.has(each.cluster) &&
      Object.keys(each).length === Object.keys(UNDECIDED).length + 1 &&
      typeof each.name === "string" && typeof each.class === "string" &&
      typeof each.rejected === "boolean" && isRows(each.shown) && isRows(each.struck) &&
      (each.merged_into === null || clusterOf.has(each.merged_into));
    refuseUnless(isWhole, `its entry for cluster ${each.cluster} is damaged`);
    found.set(each.cluster, each);
  }
  for (const { cluster, merged_into } of found.values()) {
    const isChain = (found.get(merged_into)?.merged_into ?? null) !== null;
    refuseUnless(!isChain, `cluster ${cluster} is merged into one that is merged itself`);
  }
  return found;
}

function withChanges(decisions, cluster, changes) {
  return withoutChains(new Map(decisions).set(cluster, { ...entryOf(decisions, cluster), ...changes }));
}

// Each merged cluster names one that is not merged itself. A ring is opened.
function withoutChains(decisions) {
  const flat = new Map(decisions);
  for (const [cluster, entry] of decisions) {
    const passed = new Set([cluster]);
    let target = entry.merged_into;
    while (target !== null && !passed.has(target) && entryOf(flat, target).merged_into !== null) {
      passed.add(target);
      target = entryOf(flat, target).merged_into;
    }
    if (target !== entry.merged_into) flat.set(cluster, { ...entry, merged_into: target === cluster ? null : target });
  }
  return [...flat].some(([cluster, entry]) => entry !== decisions.get(cluster)) ? withoutChains(flat) : flat;
}

// The sure labels that `review` would replace, by the rule in report/reviewing/labels.py.
function sureChanges(decisions) {
  const changed = new Map();
  for (const { cluster, shown, struck } of decisions.values()) {
    const ruling = rulingOf(decisions, cluster);
    if (!ruling.class || ruling.rejected || content.classes.includes(ruling.class)) continue;
    for (const row of shown) {
      const sure = content.classes[content.images[row]?.label];
      if (sure === clusterOf.get(cluster).mapped && !struck.includes(row)) changed.set(row, ruling.class);
    }
  }
  return changed;
}
