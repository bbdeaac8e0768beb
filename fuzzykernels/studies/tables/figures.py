"""The pictures of a temporal-ensembling study: loss curves, and the images that had labels."""

import io
import warnings
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from fuzzykernels.data.image_set import ImageSet
from fuzzykernels.files import write_bytes
from fuzzykernels.studies.runs import Run

_LOSSES = {"cross_entropy": "Supervised loss", "consistency": "Unsupervised loss, unweighted"}
_CURVES = {
    **_LOSSES,
    "val_accuracy": "Validation accuracy, percent",
    "target_entropy": "Entropy of the targets",
    "target_balance": "Class balance of the targets",
    "target_largest_share": "Largest class's share of the targets",
}
_PANELS_ACROSS = 3
_MOST_CLASSES, _MOST_PER_CLASS = 30, 50
_TILE_INCHES, _TILE_PIXELS, _GAP = 0.3, 64, 2
_LITERAL: dict[str, Any] = {"parse_math": False, "usetex": False}


def write_curves(runs: list[Run], path: Path) -> None:
    """A panel for each quantity that the histories have, and a line for each seed."""
    histories = {run.seed: run.folder.read_history() for run in runs}
    names = [
        name for name in _CURVES if any(name in rows[0] for rows in histories.values() if rows)
    ]
    down = max(1, -(-len(names) // _PANELS_ACROSS))
    figure = Figure(figsize=(4.2 * _PANELS_ACROSS, 3.1 * down + 0.4), layout="constrained")
    for place, name in enumerate(names, 1):
        axes = figure.add_subplot(down, _PANELS_ACROSS, place, title=_CURVES[name], xlabel="Epoch")
        for seed, rows in histories.items():
            points = [(row["epoch"], row[name]) for row in rows if name in row]
            if name == "consistency":  # It is 0 until there are targets.
                points = [point for point in points if point[1] > 0]
            marker = "." if len(points) < 20 else ""
            axes.plot(*np.reshape(points, (-1, 2)).T, marker=marker, lw=1, label=f"seed {seed}")
        low, high = axes.dataLim.intervaly
        if name in _LOSSES and 0 < 20 * low < high:
            axes.set_yscale("log")
        axes.set_xlim(0, max(map(len, histories.values())) + 1)
        axes.xaxis.set_major_locator(MaxNLocator("auto", steps=[1, 2, 5, 10], integer=True))
        axes.grid(alpha=0.3)
        if place == 1:
            figure.legend(loc="outside right center", frameon=False)
    _save(figure, runs[0].arm.title, path)


def write_draws(runs: list[Run], path: Path) -> None:
    """The labelled images of the runs with the best and the worst accuracy, a row a class."""
    accuracy = {run: run.folder.read_metrics()["accuracy"] for run in runs}
    worst, *others = sorted(runs, key=accuracy.__getitem__)
    shown = {"Best": others[-1], "Worst": worst} if others else {"Only": worst}
    draws = [run.images() for run in shown.values()]
    down = min(len(draws[0].classes), _MOST_CLASSES)
    across = min(max(int((draws[0].labels == row).sum()) for row in range(down)), _MOST_PER_CLASS)
    width, height = max(across * _TILE_INCHES + 0.8, 3.8), down * _TILE_INCHES + 0.6
    rows, columns = (len(shown), 1) if across > 2 * down else (1, len(shown))
    figure = Figure(figsize=(columns * width, rows * height + 0.4), layout="constrained")
    for place, ((rank, run), data) in enumerate(zip(shown.items(), draws, strict=True), 1):
        axes = figure.add_subplot(rows, columns, place)
        count, total = _show_labelled(axes, data, down, max(across, 1)), run.given["labeled"]
        title = f"{rank} draw: seed {run.seed}, accuracy {accuracy[run]:.2f}"
        axes.set_title(title + f"\n({count} of {total} images)" * (count < total), fontsize=11)
    _save(figure, runs[0].arm.title, path)


def _show_labelled(axes: Axes, data: ImageSet, down: int, across: int) -> int:
    stride = -(-max(data.images.shape[2:]) // _TILE_PIXELS)
    height, width = (-(-side // stride) + _GAP for side in data.images.shape[2:])
    sheet, count = np.full((down, height, across, width, 3), 255, np.uint8), 0
    for number in range(down):
        rows = (data.labels == number).nonzero().flatten()[:across]
        tiles = data.images[rows].numpy()[:, :, ::stride, ::stride]
        sheet[number, :-_GAP, : len(rows), :-_GAP] = tiles.transpose(2, 0, 3, 1)
        count += len(rows)
    axes.imshow(sheet.reshape(down * height, across * width, 3))
    names = [name if len(name) <= 20 else name[:19] + "…" for name in data.classes[:down]]
    axes.set_yticks((np.arange(down) + 0.5) * height - _GAP, map(_printable, names), **_LITERAL)
    axes.set_xticks([])
    axes.tick_params(length=0)
    axes.set_frame_on(False)
    return count


def _printable(text: str) -> str:
    return "".join(each if each.isprintable() else " " for each in text)


def _save(figure: Figure, title: str, path: Path) -> None:
    figure.suptitle(_printable(title), **_LITERAL)
    content = io.BytesIO()
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")  # The picture shows a box for it.
        figure.savefig(content, format="png", dpi=110)
    write_bytes(path, content.getvalue())
