// Text that has been typed and is no decision. It is the first thing that Undo takes back.
let typing = null; // the field, and the text that it had `before`

addEventListener("beforeinput", (event) => {
  event.target.before = event.target.value;
  if (!event.inputType.startsWith("history")) return;
  event.preventDefault(); // The browser's own undo, from its menu, would change another card's text.
  travel(event.inputType === "historyUndo" ? "undo" : "redo");
}, true);
addEventListener("input", ({ target }) => {
  if (!["text", "search"].includes(target.type) || isTyped(target)) return;
  typing = { field: target, before: target.decided ?? target.before ?? "" };
  find("#undo").disabled = false;
}, true);

const isTyped = (field) => typing !== null && typing.field === field;

function takeBackTyping() {
  const { field, before } = typing;
  [typing, field.value] = [null, before];
  if (FILTERS.includes(field)) applyFilters();
  review.changed("Took back your typing.");
}

// `act` gets a card field's text, at Enter or when the field is left.
function decidesWith(field, act) {
  field.finish = () => {
    if (!isTyped(field)) return;
    typing = null;
    asName(field.value) === field.decided ? review.changed("") : act(asName(field.value));
  };
  field.addEventListener("keydown", (event) => event.key === "Enter" && !event.isComposing && field.finish());
  field.onblur = () => document.activeElement !== field && field.finish(); // not for another window
}

addEventListener("keydown", ({ key, target, isComposing }) => {
  if (key !== "Escape" || isComposing || !target.matches("input, select") || find("dialog[open]")) return;
  if (isTyped(target)) takeBackTyping();
  target.closest(".cluster") ? target.closest(".cluster").focus({ preventScroll: true }) : target.blur();
});
