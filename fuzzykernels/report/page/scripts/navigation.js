// Which cards are on the page, and which one is marked. They come a page at a time, so that
// thousands cost no wait. A decided card stays until the filter is set again.
const CARDS_AT_ONCE = 20;
const FILTERS = ["#status", "#of-class", "#search"].map((name) => find(name));
const cards = () => [...find("#cards").children];
let [listed, first, current] = [[], 0, null];

function passes({ number, suggested }) {
  const [status, ofClass, search] = FILTERS.map((each) => each.value);
  const ruling = rulingOf(review.decisions, number);
  const name = ruling.class || (content.classes[suggested] ?? "");
  const is = { "": true, undecided: !isDecided(ruling), decided: isDecided(ruling), rejected: ruling.rejected };
  return is[status] && (!ofClass || name === ofClass) && `${ruling.name}\n${name}`.toLowerCase().includes(search.trim().toLowerCase());
}

function showFrom(place) {
  first = Math.max(place - (place % CARDS_AT_ONCE), 0);
  const page = listed.slice(first, first + CARDS_AT_ONCE);
  typing?.field.finish?.();
  find("#cards").replaceChildren(...page.map((cluster) => makeCard(cluster, goTo)));
  find("#earlier").disabled = !first;
  find("#further").disabled = first + page.length >= listed.length;
  find("#range").textContent = page.length ? `${first + 1} to ${first + page.length} of ${listed.length}` : "No cluster fits the filter.";
}

function applyFilters() {
  listed = content.clusters.filter(passes);
  showFrom(0);
}

function mark(card) {
  current = card.number;
  for (const each of cards()) each.classList.toggle("current", each === card);
}

function goTo(number) {
  if (!listed.includes(clusterOf.get(number))) {
    FILTERS.forEach((each) => (each.value = ""));
    applyFilters();
  }
  if (!find(`#cluster-${number}`)) showFrom(listed.indexOf(clusterOf.get(number)));
  const card = find(`#cluster-${number}`);
  card.focus({ preventScroll: true });
  card.scrollIntoView();
  mark(card);
}

// A card can be judged if most of its typical images are in view. No key decides any other.
function isInView(card) {
  const { top, bottom, height } = find(".typical", card).getBoundingClientRect();
  return Math.min(bottom, innerHeight) - Math.max(top, find(".toolbar").getBoundingClientRect().bottom) > 0.6 * height;
}

function cardInView() {
  const seen = cards().filter(isInView);
  return seen.find((card) => card.number === current) ?? seen[0];
}

// A merged cluster is decided on the card that its links lead to.
function goToUndecided() {
  const isOpen = ({ number }, ruling = rulingOf(review.decisions, number)) => ruling.leader === number && !isDecided(ruling);
  const order = listed.some((each) => isOpen(each)) ? listed : content.clusters;
  const after = order.findIndex(({ number }) => number === current) + 1;
  const next = [...order.slice(after), ...order.slice(0, after)].find((each) => isOpen(each));
  next ? goTo(next.number) : say("Every cluster is decided.");
}

function keepPlace() {
  const field = typing?.field;
  const typed = field?.finish ? [field.closest(".cluster").number, field.className, field.value] : null;
  storage.write("place", { filters: FILTERS.map((each) => each.value), cluster: cardInView()?.number, typed });
}

function restorePlace() {
  const { filters = [], cluster, typed } = storage.read("place", {});
  filters.forEach((value, place) => (FILTERS[place].value = value));
  FILTERS[1].selectedIndex = Math.max(FILTERS[1].selectedIndex, 0);
  applyFilters();
  if (!clusterOf.has(typed?.[0] ?? cluster)) return;
  history.scrollRestoration = "manual";
  const order = content.clusters.slice(content.clusters.indexOf(clusterOf.get(cluster)));
  const place = typed?.[0] ?? (order.find((each) => listed.includes(each)) ?? listed[0])?.number;
  if (place !== undefined) goTo(place);
  if (!typed) return;
  const field = Object.assign(find(`#cluster-${place} .${typed[1]}`), { value: typed[2] });
  typing = { field, before: field.decided, isRestored: true };
  field.focus();
  find("#undo").disabled = false;
}

FILTERS.forEach((each) => (each.oninput = applyFilters));
find("#earlier").onclick = () => goTo(listed[first - CARDS_AT_ONCE].number);
find("#further").onclick = () => goTo(listed[first + CARDS_AT_ONCE].number);
find("#next").onclick = () => inTurn(goToUndecided);
find("#jump").onkeydown = ({ key, target }) => {
  if (key !== "Enter") return;
  const text = target.value.trim();
  if (!/^\d+$/.test(text) || !clusterOf.has(Number(text))) return void say(`There is no cluster ${text}.`);
  [typing, target.value] = [null, ""];
  goTo(Number(text));
};
// The mark shows which card the keys would decide, and Space must press no button that is out of sight.
addEventListener("scroll", () => {
  const [card, focused] = [cardInView(), document.activeElement];
  if (card) mark(card);
  const { top, bottom } = focused.getBoundingClientRect();
  if (focused.matches(".cluster button") && (bottom < 0 || top > innerHeight)) focused.blur();
}, { passive: true });
for (const name of ["focusin", "pointerdown"]) {
  find("#cards").addEventListener(name, ({ target }) => target.closest(".cluster") && mark(target.closest(".cluster")));
}
addEventListener("beforeunload", keepPlace);
addEventListener("pagehide", keepPlace);
listeners.push(() => {
  cards().forEach((card) => card.refresh());
  viewer.refresh?.();
});
