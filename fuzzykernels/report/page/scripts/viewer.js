// The large view of one image. Looking changes nothing.
const viewer = find("#viewer");

function factsOf(image) {
  const sure = content.classes[image.label];
  const known = content.classes[image.known];
  const unsure = known === undefined ? "none" : `${known}, not a sure label`;
  return [
    ["Label", "label" in image && (sure === undefined ? unsure : `${sure}, a sure label`)],
    [`From a ${image.guess?.[1]}`, image.guess?.[0]],
    ["Votes", tally(image.votes)],
    ["Who voted", voters(image)],
    ["doubt" in image ? "Consensus" : "Predicted", tally(image.probabilities, percent)],
    ["Cluster", image.cluster && `${image.cluster[0]}, ${percent(image.cluster[1])} sure`],
    ["Split", "label" in image && image.split],
  ].filter(([, text]) => text);
}

// `striking`, if the images are a card's, has `isStruck(row)` and `toggle(row)`.
function view(rows, row, striking) {
  const image = content.images[row];
  const [previous, next, strike] = [".previous", ".next", ".strike"].map((name) => find(name, viewer));
  const step = (by) => view(rows, rows.at((rows.indexOf(row) + by) % rows.length), striking);
  find(".large", viewer).replaceChildren(picture(row));
  find("h3", viewer).textContent = image.name;
  const entry = ([name, text]) => make("div", {}, make("dt", {}, name), make("dd", {}, text));
  find("dl", viewer).replaceChildren(...factsOf(image).map(entry));
  previous.onclick = () => step(-1);
  next.onclick = () => step(1);
  viewer.onkeydown = ({ key }) => ({ ArrowLeft: previous, ArrowRight: next })[key]?.click();
  viewer.refresh = () => (strike.textContent = striking?.isStruck(row) ? "Restore" : "Strike");
  viewer.refresh();
  strike.hidden = !striking;
  strike.onclick = () => striking.toggle(row);
  if (viewer.open) return;
  viewer.showModal();
  find(".primary", viewer).focus();
}
