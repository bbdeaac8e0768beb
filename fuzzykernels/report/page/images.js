// What every report has. Names reach the page as text nodes and attributes, never as markup.
const find = (selector, within = document) => within.querySelector(selector);
const make = (tag, properties) => Object.assign(document.createElement(tag), properties);
const percent = (share) => `${Math.round(100 * share)}%`;
const content = JSON.parse(find("#content").textContent);

function picture(row) {
  const image = content.images[row];
  const label = image.label < 0 ? "" : `, labelled ${content.classes[image.label]}`;
  const text = image.name + label;
  if (!image.picture) return make("span", { textContent: image.name, title: text });
  return make("img", { src: `data:image/webp;base64,${image.picture}`, alt: text, title: text });
}

for (const row of content.doubtful) {
  const { predicted, confidence } = content.images[row];
  const textContent = `${content.classes[predicted] ?? "its cluster"}\n${percent(confidence)}`;
  const figure = find(".doubtful").appendChild(make("figure"));
  figure.append(picture(row), make("figcaption", { textContent }));
}

find("#theme").onclick = () => {
  const { style } = document.documentElement;
  const system = matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light";
  style.colorScheme = (style.colorScheme || system) === "dark" ? "light" : "dark";
};
