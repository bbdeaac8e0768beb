// The map of the clusters, which leads to their cards.
function drawMap() {
  const shape = (tag, attributes, ...children) => {
    const element = document.createElementNS("http://www.w3.org/2000/svg", tag);
    for (const name in attributes) element.setAttribute(name, attributes[name]);
    element.append(...children);
    return element;
  };
  const [GREY, mixColour] = ["#aaa", (share) => `oklch(${92 - 32 * share}% ${0.03 + 0.19 * share} 35)`];
  const scale = Math.sqrt(Math.min(1500 / Math.PI, 40 * content.clusters.length) / content.size);
  const dots = content.clusters.toSorted((a, b) => b.size - a.size).map((cluster) => {
    const [x, y] = [8 + 144 * cluster.position[0], 8 + 84 * cluster.position[1]];
    const radius = Math.min(Math.max(scale * Math.sqrt(cluster.size), 0.7), 7.5);
    const [title, circle] = [shape("title"), shape("circle", { cx: x, cy: y, r: radius })];
    const text = radius >= 1.8 ? [shape("text", { x, y }, cluster.number)] : [];
    const link = shape("a", { href: `#cluster-${cluster.number}`, tabindex: -1 }, title, circle, ...text);
    link.onclick = (event) => (event.preventDefault(), goTo(cluster.number));
    return { cluster, link, title, circle };
  });
  find("#map svg").append(...dots.map((dot) => dot.link));

  const paint = () => {
    const [byClass, names, used] = [find("#colouring").value === "class", classesIn(review.decisions), new Set()];
    for (const { cluster, link, title, circle } of dots) {
      const ruling = rulingOf(review.decisions, cluster.number);
      const number = ruling.rejected ? -1 : ruling.class ? names.indexOf(ruling.class) : cluster.suggested;
      const mixed = cluster.mix.length ? Math.min(2 * (1 - cluster.mix[0][1]), 1) : null;
      used.add(number);
      circle.style.fill = byClass ? (number < 0 ? GREY : colour(number)) : mixed === null ? GREY : mixColour(mixed);
      link.classList.toggle("decided", isDecided(ruling));
      title.textContent = `Cluster ${cluster.number}, ${inWords(ruling)}: ${counted(cluster.size, "image")}. ${shares(cluster.mix)}`;
    }
    const keys = byClass
      ? [...used].sort((a, b) => a - b).map((number) => (number < 0 ? [GREY, "no class"] : [colour(number), content.short[number] ?? names[number]]))
      : [[mixColour(0), `all ${labelsWord} agree`], [mixColour(0.5), "three in four"], [mixColour(1), "half or fewer"], [GREY, `no ${labelsWord}`]];
    const spans = keys.map(([tint, text]) => make("span", { style: `--class: ${tint}` }, text));
    find("#map .legend").replaceChildren(...spans, "Decided clusters have an outline.");
  };
  find("#colouring").onchange = paint;
  listeners.push(paint);
}

drawMap();
