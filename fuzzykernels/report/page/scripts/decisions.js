// Decisions as plain data: a Map from a cluster's number to its entry, never changed in place.
// report/reviewing/decisions.py reads the same file, and follows the same links.
const FORMAT = 2;
const UNDECIDED = { name: "", class: "", rejected: false, merged_into: null, lends: false, shown: [], struck: [], history: {} };
const clusterOf = new Map(content.clusters.map((cluster) => [cluster.number, cluster]));

const union = (...lists) => [...new Set(lists.flat())];
const ascending = (numbers) => numbers.toSorted((a, b) => a - b);
const entryOf = (decisions, cluster) => decisions.get(cluster) ?? { cluster, ...UNDECIDED };
const withChanges = (decisions, cluster, changes) => new Map(decisions).set(cluster, { ...entryOf(decisions, cluster), ...changes });
const isDecided = (entry) => Boolean(entry.class || entry.rejected);

// The cluster, and each that its merge leads to. In a ring, the last is merged as well.
function linksFrom(decisions, cluster) {
  const path = new Set();
  for (let at = cluster; at !== null && !path.has(at); at = entryOf(decisions, at).merged_into) path.add(at);
  return [...path];
}

// A merge copies nothing. The cluster that the links end at rules, and where it says nothing, the
// nearest whose link `lends`, as one to an undecided cluster does. The class is the `giver`'s.
const rulings = new WeakMap();
function rulingOf(decisions, cluster) {
  if (!rulings.has(decisions)) {
    const paths = ascending([...clusterOf.keys()]).map((number) => linksFrom(decisions, number));
    const found = new Map();
    for (const path of paths.sort((a, b) => a.length - b.length)) {
      const [own, leader] = [entryOf(decisions, path[0]), path.at(-1)];
      const ruling = found.get(leader) ?? { leader, name: "", class: "", rejected: own.rejected };
      const lends = path.slice(0, -1).every((number) => entryOf(decisions, number).lends);
      if (lends) ruling.name ||= own.name;
      if (lends && !isDecided(ruling) && !own.rejected) Object.assign(ruling, { class: own.class, giver: own.cluster });
      found.set(own.cluster, ruling);
    }
    rulings.set(decisions, found);
  }
  return rulings.get(decisions).get(cluster);
}

const classesIn = (decisions) => union(content.classes, content.clusters.map(({ number }) => rulingOf(decisions, number).class).filter(Boolean));

function inWords(entry) {
  if ((entry.merged_into ?? null) !== null) return `merged into ${entry.merged_into}`;
  return entry.rejected ? "rejected" : entry.class ? `class ${entry.class}` : "undecided";
}

// Equal decisions give equal text.
function decisionsText(decisions) {
  const clusters = ascending([...decisions.keys()]).map((cluster) => {
    const entry = decisions.get(cluster);
    const history = Object.fromEntries(Object.entries(entry.history).filter(([, ids]) => ids.length).sort());
    return { cluster, ...UNDECIDED, ...entry, shown: ascending(entry.shown), struck: ascending(entry.struck), history };
  });
  const says = (entry) => JSON.stringify(entry) !== JSON.stringify({ cluster: entry.cluster, ...UNDECIDED });
  return JSON.stringify({ format: FORMAT, run: content.run, clusters: clusters.filter(says) }) + "\n";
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
  refuseUnless([1, FORMAT].includes(file.format), `it has format ${file.format}, and this page reads up to ${FORMAT}`);
  refuseUnless(file.run === content.run, "it belongs to another run");
  const isRows = (rows) =>
    Array.isArray(rows) && rows.every((row) => Number.isInteger(row) && row >= 0 && row < content.size);
  const isHistory = (history) => history?.constructor === Object && Object.values(history).every(Array.isArray);
  const found = new Map();
  for (const entry of file.clusters) {
    const each = { ...UNDECIDED, ...entry };
    const isWhole =
      clusterOf.has(each.cluster) && !found.has(each.cluster) &&
      Object.keys(each).length === Object.keys(UNDECIDED).length + 1 &&
      typeof each.name === "string" && typeof each.class === "string" &&
      typeof each.rejected === "boolean" && typeof each.lends === "boolean" &&
      isRows(each.shown) && isRows(each.struck) && isHistory(each.history) &&
      (each.merged_into === null || clusterOf.has(each.merged_into));
    refuseUnless(isWhole, `its entry for cluster ${each.cluster} is damaged`);
    found.set(each.cluster, { ...each, name: asName(each.name), class: asName(each.class) });
  }
  const ring = ringIn(found);
  refuseUnless(!ring, `its merges of clusters ${ring?.join(", ")} form a ring`);
  return Object.assign(found, { isOlder: file.format === 1 });
}

const asName = (text) => text.normalize().replaceAll("\u00a0", " ").trim();

function ringIn(decisions) {
  const paths = [...decisions.keys()].map((cluster) => linksFrom(decisions, cluster));
  return paths.find((path) => entryOf(decisions, path.at(-1)).merged_into === path[0]);
}

// Of the images seen on a card, the sure labels of another class than the cluster's: those that
// `review` would replace, by the rule in report/reviewing/labels.py, and those that stay.
function sureLabels(decisions, cluster) {
  const [{ shown, struck }, ruling] = [entryOf(decisions, cluster), rulingOf(decisions, cluster)];
  const found = { changing: [], staying: [] };
  for (const row of ruling.class ? shown : []) {
    const { sure, ruled_out } = content.images[row] ?? {};
    if (!sure || sure === ruling.class || struck.includes(row)) continue;
    const yields = !content.classes.includes(ruling.class) && sure === clusterOf.get(cluster).mapped && !ruled_out.includes(ruling.class);
    found[yields ? "changing" : "staying"].push(row);
  }
  return found;
}

const sureChanges = (decisions) =>
  new Map([...decisions.keys()].flatMap((cluster) => sureLabels(decisions, cluster).changing.map((row) => [row, rulingOf(decisions, cluster).class])));
