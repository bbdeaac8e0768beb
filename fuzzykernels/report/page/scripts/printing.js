// On paper, a table of every cluster takes the place of the cards.
const [PRINTED_IMAGES, MOST_PRINTED_IMAGES] = [6, 1800];

addEventListener("beforeprint", () => {
  const each = Math.min(PRINTED_IMAGES, Math.floor(MOST_PRINTED_IMAGES / content.clusters.length));
  const line = (tag, cells) => make("tr", {}, ...cells.map((cell) => make(tag, {}, ...[cell].flat())));
  const lines = content.clusters.map(({ number, size, mix, typical, is_novel }) => {
    const [own, ruling] = [entryOf(review.decisions, number), rulingOf(review.decisions, number)];
    const title = `Cluster ${number}${ruling.name ? `: ${ruling.name}` : ""}`;
    const facts = `${counted(size, "image")}. ${is_novel ? "Possible new class." : shares(mix)}`;
    return line("td", [title, verdict(own, ruling) || "Undecided", facts, typical.slice(0, each).map(picture)]);
  });
  const head = make("thead", {}, line("th", ["Cluster", "Decision", `Size and ${labelsWord}`, "Typical"]));
  const note = `All ${counted(lines.length, "cluster")}, each with up to ${counted(each, "image")}. The page has more images.`;
  find("#printed").replaceChildren(make("p", { className: "quiet" }, note), make("table", { className: "list" }, head, make("tbody", {}, ...lines)));
});
addEventListener("afterprint", () => find("#printed").replaceChildren());
