// Text that has been typed and is no decision. It is the first thing that Undo takes back.
let typing = null; // the field, the text that it had `before`, and whether it `isRestored` by a reload or a redo
let typedBefore = null; // what Undo has just taken back, with its `text`

addEventListener("beforeinput", (event) => {
  event.target.before = event.target.value;
  if (!event.inputType.startsWith("history")) return;
  event.preventDefault(); // The browser's own undo, from its menu, would change another card's text.
  travel(event.inputType === "historyUndo" ? "undo" : "redo");
}, true);
addEventListener("input", ({ target }) => {
  if (!["text", "search"].includes(target.type)) return;
  typing = { field: target, before: isTyped(target) ? typing.before : target.decided ?? target.before ?? "" };
  find("#undo").disabled = false;
}, true);

const isTyped = (field) => typing !== null && typing.field === field;

function takeBackTyping(mayRedo) {
  const { field, before } = typing;
  const taken = { ...typing, text: field.value };
  [typing, field.value] = [null, before];
  if (FILTERS.includes(field)) applyFilters();
  review.changed("Took back your typing.");
  if (mayRedo) [typedBefore, find("#redo").disabled] = [taken, false];
}

function typeAgain() {
  const { field, before, text } = typedBefore;
  [typing, field.value] = [{ field, before, isRestored: true }, text];
  FILTERS.includes(field) ? applyFilters() : field.focus();
  review.changed("Typed it again.");
}
listeners.push(() => (typedBefore = null));

// `act` gets a card field's text, at Enter or when the field is left. Restored text needs Enter.
function decidesWith(field, act) {
  field.finish = (isEntered) => {
    if (!isTyped(field)) return;
    if (typing.isRestored && !isEntered) return takeBackTyping();
    typing = null;
    asName(field.value) === field.decided ? review.changed("") : act(asName(field.value));
  };
  field.addEventListener("keydown", (event) => event.key === "Enter" && !event.isComposing && field.finish(true));
  field.onblur = () => document.activeElement !== field && field.finish(); // not for another window
}

addEventListener("keydown", ({ key, target, isComposing }) => {
  if (key !== "Escape" || isComposing || !target.matches("input, select") || find("dialog[open]")) return;
  if (isTyped(target)) takeBackTyping();
  target.closest(".cluster") ? target.closest(".cluster").focus({ preventScroll: true }) : target.blur();
});
