// What every script uses. Names reach the page as text nodes and attributes, never as markup.
const find = (selector, within = document) => within.querySelector(selector);
const percent = (share) => (share >= 0.995 && share < 1 ? "over 99%" : `${Math.round(100 * share)}%`);
const counted = (count, noun) => `${count.toLocaleString("en")} ${noun}${count === 1 ? "" : "s"}`;
const colour = (number) => `oklch(72% 0.14 ${(250 + 137.5 * number) % 360})`;
const content = JSON.parse(find("#content").textContent);

function make(tag, properties, ...children) {
  const element = Object.assign(document.createElement(tag), properties);
  element.append(...children);
  return element;
}

find("#theme").onclick = () => {
  const { style } = document.documentElement;
  const system = matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light";
  style.colorScheme = (style.colorScheme || system) === "dark" ? "light" : "dark";
};
