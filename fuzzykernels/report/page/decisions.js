// The review's state, its storage and its undo. fuzzykernels/report/decisions.py reads the same file.
const FORMAT = 1;
const STORAGE_KEY = `fuzzykernels-review-${content.run}`;
const UNDECIDED = { name: "", class: "", rejected: false, merged_into: null, shown: [], struck: [] };
const inUse = new Set(content.clusters.map((cluster) => cluster.number));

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
      inUse.has(each.cluster) && !found.has(each.cluster) &&
      Object.keys(each).length === Object.keys(UNDECIDED).length + 1 &&
      typeof each.name === "string" && typeof each.class === "string" &&
      typeof each.rejected === "boolean" && isRows(each.shown) && isRows(each.struck) &&
      (each.merged_into === null || inUse.has(each.merged_into));
    refuseUnless(isWhole, `its entry for cluster ${each.cluster} is damaged`);
    found.set(each.cluster, each);
  }
  for (const { cluster, merged_into } of found.values()) {
    const isChain = (found.get(merged_into)?.merged_into ?? null) !== null;
    refuseUnless(!isChain, `cluster ${cluster} is merged into one that is merged itself`);
  }
  return found;
}

class Review {
  decisions = new Map();
  earlier = [];

  // `changed` gets a warning, or an empty text.
  constructor(changed) {
    this.changed = changed;
    addEventListener("storage", (event) => event.key === STORAGE_KEY && this.load());
  }

  of(cluster) {
    return this.decisions.get(cluster) ?? { cluster, ...UNDECIDED };
  }

  text() {
    const clusters = [...this.decisions.values()].sort((a, b) => a.cluster - b.cluster);
    return JSON.stringify({ format: FORMAT, run: content.run, clusters }) + "\n";
  }

  load() {
    this.earlier = []; // Another tab may have written, whose work an undo here must not drop.
    try {
      const stored = localStorage.getItem(STORAGE_KEY);
      this.decisions = stored ? parseDecisions(stored) : new Map();
      this.changed("");
    } catch (error) {
      this.changed(`Stored work cannot be read (${error.message}). Export before you close the page.`);
    }
  }

  replace(decisions) {
    this.earlier.push(this.decisions);
    this.store(decisions);
  }

  update(cluster, changes) {
    const next = new Map(this.decisions).set(cluster, { ...this.of(cluster), ...changes });
    const target = changes.merged_into ?? null;
    for (const [number, each] of next) {
      if (target !== null && each.merged_into === cluster) next.set(number, { ...each, merged_into: target });
    }
    this.replace(next);
  }

  undo() {
    if (this.earlier.length) this.store(this.earlier.pop());
  }

  store(decisions) {
    this.decisions = decisions;
    let warning = "";
    try {
      localStorage.setItem(STORAGE_KEY, this.text());
    } catch {
      warning = "This browser does not store your work. Export before you close the page.";
    }
    this.changed(warning);
  }
}
