// The review's decisions and their undo, kept in the browser's storage and shared by its tabs.
const STORAGE_KEY = `fuzzykernels-review-${content.run}`;
const MOST_STEPS = 200;

const storage = {
  works: true,
  read(part, otherwise) {
    try {
      return JSON.parse(localStorage.getItem(`${STORAGE_KEY}-${part}`)) ?? otherwise;
    } catch {
      return otherwise;
    }
  },
  write(part, value) {
    try {
      localStorage.setItem(`${STORAGE_KEY}-${part}`, JSON.stringify(value));
    } catch {
      // Only the decisions themselves are worth a warning.
    }
  },
};

class Review {
  decisions = new Map();
  done = []; // Each step has its `text` and `cluster`, and `[number, before, after]` for its entries.
  undone = [];
  exported = null; // the text of the last export

  // `changed` gets a message, or an empty text.
  constructor(changed) {
    this.changed = changed;
  }

  load() {
    let stored = null;
    let message = "";
    try {
      stored = localStorage.getItem(STORAGE_KEY);
      this.decisions = stored ? parseDecisions(stored) : new Map();
    } catch (error) {
      if (stored) storage.write("unreadable", stored);
      message = `Stored work cannot be read (${error.message}). Export before you close the page.`;
    }
    // An earlier release's page stores decisions, and knows nothing of these steps.
    const steps = storage.read("steps", {});
    [this.done, this.undone] = stored && steps.after === stored ? [steps.done, steps.undone] : [[], []];
    this.exported = storage.read("exported", null);
    this.changed(message);
  }

  commit(decisions, text, cluster) {
    const entries = [...decisions]
      .map(([number, after]) => [number, this.decisions.get(number) ?? null, after])
      .filter(([, before, after]) => JSON.stringify(before) !== JSON.stringify(after));
    if (!entries.length) return this.changed("Nothing has changed.");
    this.done = [...this.done, { text, cluster, entries }].slice(-MOST_STEPS);
    this.undone = [];
    this.store(decisions, `${text}.`);
  }

  undo() {
    return this.move(this.done, this.undone, 1, "Took back");
  }

  redo() {
    return this.move(this.undone, this.done, 2, "Did again");
  }

  move(from, to, side, verb) {
    const step = from.pop();
    if (!step) return this.changed(`There is nothing to ${side === 1 ? "undo" : "redo"}.`);
    const decisions = new Map(this.decisions);
    for (const entry of step.entries) entry[side] ? decisions.set(entry[0], entry[side]) : decisions.delete(entry[0]);
    to.push(step);
    this.store(decisions, `${verb}: ${step.text}.`);
    return step;
  }

  markExported() {
    storage.write("exported", (this.exported = decisionsText(this.decisions)));
    this.changed("Exported decisions.json.");
  }

  store(decisions, message) {
    this.decisions = decisions;
    const after = decisionsText(decisions);
    try {
      localStorage.removeItem(`${STORAGE_KEY}-steps`); // If room is short, the decisions get it.
      localStorage.setItem(STORAGE_KEY, after);
      storage.write("steps", { after, done: this.done, undone: this.undone });
      storage.works = true;
    } catch {
      storage.works = false;
    }
    this.changed(message + (storage.works ? "" : " This browser does not store your work: export it."));
  }
}
