// The images behind the results: the doubtful ones, and those of each cell of the matrix.
showFigures(find("#doubtful .figures"), content.doubtful, (image) => [
  content.classes.length ? tally(image.probabilities.slice(0, 1), percent) : `cluster ${image.cluster[0]}, ${percent(image.cluster[1])}`,
  `${content.classes.length ? `label: ${image.label}; ` : ""}${image.split}`,
]);

find("#confusion")?.addEventListener("click", ({ target }) => {
  const cell = content.cells[target.dataset.cell];
  if (!cell) return;
  const dialog = find("#cell");
  const unnamed = cell.count - cell.rows.length - cell.names.length;
  find("h3", dialog).textContent = `${counted(cell.count, "image")}: ${cell.title}`;
  showFigures(find(".figures", dialog), cell.rows, () => []);
  const others = [...cell.names, ...(unnamed ? [`${counted(unnamed, "more image")} in ${content.table}`] : [])];
  find("p", dialog).textContent = others.length ? `Not pictured: ${others.join(", ")}.` : "";
  showDialog(dialog, find(".primary", dialog));
});
