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

// What a label file would follow from.
const substance = (decisions) => decisionsText(new Map([...decisions].map(([cluster, entry]) => [cluster, { ...entry, history: {} }])));

class Review {
  decisions = new Map();
  done = []; // Each step has its `text` and `cluster`, and `[before, after]` for its entries.
  undone = [];
  exported = null; // the last export's file `name` and `substance`

  // `changed` gets a message, or an empty text.
  constructor(changed) {
    this.changed = changed;
  }

  get isExported() {
    return substance(this.decisions) === (this.exported?.substance ?? substance(new Map()));
  }

  load() {
    let stored = null;
    let message = "";
    try {
      stored = localStorage.getItem(STORAGE_KEY);
      this.decisions = stored ? parseDecisions(stored) : new Map();
      if (this.decisions.isOlder) this.decisions = stamped(this.decisions); // Colleagues may have it.
    } catch (error) {
      if (stored) storage.write("unreadable", stored);
      message = `Stored work cannot be read (${error.message}). Export before you close the page.`;
    }
    // An earlier release's page stores decisions, and steps of another shape.
    const steps = storage.read("steps", {});
    [this.done, this.undone] = stored && steps.leadTo === stored ? [steps.done, steps.undone] : [[], []];
    this.exported = storage.read("export", null);
    this.changed(message);
  }

  commit(decisions, text, cluster) {
    const entries = [...decisions]
      .map(([number, after]) => [entryOf(this.decisions, number), after])
      .filter(([before, after]) => JSON.stringify(before) !== JSON.stringify(after));
    if (!entries.length) return this.changed("Nothing has changed.");
    this.done = [...this.done, { text, cluster, entries }].slice(-MOST_STEPS);
    this.undone = [];
    this.store(decisions, `${text}.`);
  }

  undo() {
    return this.move(this.done, this.undone, 0, "Took back");
  }

  redo() {
    return this.move(this.undone, this.done, 1, "Did again");
  }

  move(from, to, side, verb) {
    const step = from.pop();
    if (!step) return this.changed(`There is nothing to ${side ? "redo" : "undo"}.`);
    const decisions = new Map(this.decisions);
    for (const pair of step.entries) {
      const { cluster } = pair[side];
      decisions.set(cluster, broughtBack(pair[side], pair[1 - side], entryOf(decisions, cluster)));
    }
    to.push(step);
    this.store(decisions, `${verb}: ${step.text}.`);
    return step;
  }

  // The file's name and text. A name used twice would be changed by the browser, unseen by the page.
  export() {
    const time = Math.max(Date.now(), (this.exported?.time ?? 0) + 1000);
    const name = `decisions-${new Date(time).toLocaleString("sv").replaceAll(":", "").replace(" ", "-")}.json`;
    storage.write("export", (this.exported = { name, time, substance: substance(this.decisions) }));
    this.store(stamped(this.decisions, `${Math.random().toString(36).slice(2, 8)}-`), `Exported ${name}.`);
    return [name, decisionsText(this.decisions)];
  }

  // The answer to a conflict is in no file yet, even where the page's side has held.
  markAnswered() {
    if (this.exported) storage.write("export", (this.exported = { ...this.exported, substance: "" }));
  }

  store(decisions, message) {
    this.decisions = decisions;
    const leadTo = decisionsText(decisions);
    try {
      localStorage.removeItem(`${STORAGE_KEY}-steps`); // If room is short, the decisions get it.
      localStorage.setItem(STORAGE_KEY, leadTo);
      storage.write("steps", { leadTo, done: this.done, undone: this.undone });
      storage.works = true;
    } catch {
      storage.works = false;
    }
    this.changed(message + (storage.works ? "" : " This browser does not store your work: export it."));
  }
}
