// Dialogs that are safe to leave: Escape, Back and a click outside close one, and answer nothing.
const openDialogs = [];

// One entry in the browser's history stands for any dialog, so that Back stays on the page.
function guardAgainstBack() {
  if (history.state === "dialog") return;
  history.scrollRestoration = "manual"; // The entry below may be left long after it was made.
  history.pushState("dialog", "");
  history.scrollRestoration = "auto";
}

// The value of the button that closed it, or "" if it was left in any other way.
async function showDialog(dialog, focus) {
  guardAgainstBack();
  openDialogs.push(dialog);
  dialog.returnValue = "";
  dialog.showModal();
  focus.focus({ preventScroll: true });
  dialog.scrollTop = 0;
  await new Promise((resolve) => dialog.addEventListener("close", resolve, { once: true }));
  openDialogs.splice(openDialogs.indexOf(dialog), 1);
  return dialog.returnValue;
}

addEventListener("popstate", () => {
  openDialogs.at(-1)?.close("");
  if (openDialogs.some((each) => each.open)) guardAgainstBack();
});

function isOutside({ target, clientX, clientY }) {
  if (!(target instanceof HTMLDialogElement)) return false;
  const { left, right, top, bottom } = target.getBoundingClientRect();
  return clientX < left || clientX > right || clientY < top || clientY > bottom;
}

let [firstClicked, pressedOutside] = [null, false];
addEventListener("pointerdown", (event) => (pressedOutside = isOutside(event)), true);
// The second half of a double click must not reach whatever the first half has put under it.
const isStray = ({ detail, target }) => detail > 1 && !firstClicked?.contains(target);
addEventListener("mousedown", (event) => isStray(event) && event.preventDefault(), true);
addEventListener("click", (event) => {
  if (isStray(event)) return event.preventDefault(), event.stopPropagation();
  if (event.detail === 1) firstClicked = event.target.closest("button, label, a") ?? event.target;
  if (pressedOutside && isOutside(event)) event.target.close("");
}, true);
// Nor may a key that is held down answer what it has asked.
addEventListener("keydown", (event) => event.repeat && ["Enter", " "].includes(event.key) && event.target.matches("button") && event.preventDefault(), true);
