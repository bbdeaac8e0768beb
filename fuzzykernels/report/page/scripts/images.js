// Images, by their position in the data, and what is known of them in words.
const tally = (pairs, shown = String) =>
  pairs.map(([number, value]) => `${content.classes[number]}: ${shown(value)}`).join(", ");

// The leading classes, and what the others have together.
function shares(pairs) {
  const rest = 1 - pairs.reduce((sum, [, share]) => sum + share, 0);
  return tally(pairs, percent) + (pairs.length && rest >= 0.015 ? `, others: ${percent(rest)}` : "");
}

// Every vote, class by class, with its annotator where the page has those.
function votesInWords(image, withNames) {
  const line = ([number, count]) => {
    const names = (withNames ? image.voters ?? [] : []).filter(([, label]) => label === number).map(([name]) => name);
    return `${content.classes[number]}: ${count}${names.length ? ` (${names.join(", ")})` : ""}`;
  };
  return image.votes.map(line).join("\n");
}

function picture(row) {
  const { name, picture } = content.images[row];
  if (!picture) return make("span", { className: "picture" }, name);
  return make("img", { className: "picture", src: `data:image/webp;base64,${picture}`, alt: name });
}

function enlargeable(row, open) {
  return make("button", { className: "enlarge", title: content.images[row].name, onclick: open }, picture(row));
}

// `captions` gives the lines under an image, above its name.
function showFigures(within, rows, captions) {
  const figure = (row) => {
    const image = content.images[row];
    const lines = [...captions(image), image.name].filter(Boolean).map((line) => make("div", {}, line));
    return make("figure", {}, enlargeable(row, () => view(rows, row)), make("figcaption", {}, ...lines));
  };
  within.replaceChildren(...rows.map(figure));
}
