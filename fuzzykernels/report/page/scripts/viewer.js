// The large view of one image. Looking changes nothing.
const viewer = find("#viewer");

function factsOf(image) {
  const isFolded = "held_out" in image;
  const model = "doubt" in image ? "Consensus" : isFolded ? "Predicted by the final model, which has seen its label" : "Predicted";
  return [
    ["Label", image.label],
    [`From a ${image.guess?.[1]}`, image.guess?.[0]],
    [content.tally, votesInWords(image, true)],
    ["Predicted when it was held out and scored", content.classes[image.held_out]],
    [model, shares(image.probabilities)],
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
  viewer.scrollTop = 0;
  if (!viewer.open) showDialog(viewer, find(".primary", viewer));
}
