"""The figures that the two papers print, in percent.

``published.csv`` has tables 3 to 5 and 8 to 14 of Vohra and Ravikiran (2020), a row a setting.
A blank is a figure that they do not give, or one that could not be read and checked against its
printed mean.
"""

import csv
import re
from functools import cache
from importlib.resources import files
from pathlib import Path
from typing import NamedTuple

ENSEMBLING_DATA = ("mnist", "kmnist", "fashion-mnist")
SPLIT_SIZES = (60_000, 10_000)
DRAW_LABELS, DRAW_EPOCHS = 300, 500

# Table 7: the last epoch of each draw. The text speaks of ten draws, and the table lists nine.
DRAWS = {
    "mnist": (96.95, 97.03, 98.24, 98.58, 98.09, 98.14, 98.30, 97.64, 97.96),
    "kmnist": (72.28, 77.40, 60.79, 74.69, 74.06, 74.58, 68.70, 67.30, 66.86),
    "fashion-mnist": (77.94, 80.05, 78.13, 78.15, 79.62, 79.25, 80.01, 76.87, 79.98),
}
# Table 6: a classifier that has all 60,000 labels, its accuracy, and that of 500 labels.
FULLY_SUPERVISED = {
    "kmnist": ("k nearest neighbours", 92, 75.35),
    "fashion-mnist": ("a two-layer convolutional network", 87, 81.53),
}
# Where the appendix, whose five runs bear it out, has another mean than tables 3 and 5.
APPENDIX_MEANS = {("kmnist", 100, 500): 60.06, ("mnist", 400, 500): 97.73}

_SPELLINGS = {
    "mnist": "mnist",
    "kmnist": "kmnist",
    "kuzushijimnist": "kmnist",
    "fashionmnist": "fashion-mnist",
    "fmnist": "fashion-mnist",
}

# Table 3 of Schmarje et al. (2021): macro-F1 on each subset.
_SYN_CE_SETS = ("syn-ce-ideal", "syn-ce-real", "syn-ce-fuzzy")
_SYN_CE = {
    "mean-teacher": (97.11, 73.23, 66.57),
    "pi": (98.44, 72.74, 77.69),
    "pseudo-label": (98.17, 75.70, 89.48),
    "fixmatch": (98.32, 71.81, 93.82),
    "foc-light": (97.46, 78.77, 94.29),
    "foc": (97.72, 83.86, 94.15),
}


class Accuracies(NamedTuple):
    """Means and single runs, at the last epoch and at the paper's "best model"."""

    last: float | None = None
    lowest_loss: float | None = None
    lowest_loss_spread: float | None = None
    last_runs: tuple[float, ...] = ()
    lowest_loss_runs: tuple[float, ...] = ()


def recognise(name: str) -> str | None:
    """Which of ``ENSEMBLING_DATA`` a folder's name spells."""
    return _SPELLINGS.get(re.sub(r"[\W_]", "", name.lower()))


def ensembling(data: str | None, labels: int, epochs: int) -> Accuracies:
    """Empty where the paper has no such setting."""
    return _table().get((data, labels, epochs), Accuracies())


def syn_ce_f1(method: str, data: str | Path) -> float | None:
    """The published macro-F1, or None where the FOC paper has no such method or data."""
    if method not in _SYN_CE or data not in _SYN_CE_SETS or Path(data).is_dir():
        return None
    return _SYN_CE[method][_SYN_CE_SETS.index(str(data))]


@cache
def _table() -> dict[tuple[str | None, int, int], Accuracies]:
    text = (files("fuzzykernels.studies") / "published.csv").read_text("utf-8")
    table: dict[tuple[str | None, int, int], Accuracies] = {}
    for data, labels, epochs, *cells in csv.reader(text.splitlines()[1:]):
        last, lowest, spread = (float(cell) if cell else None for cell in cells[:3])
        last_runs, lowest_runs = (tuple(map(float, cell.split())) for cell in cells[3:])
        table[data, int(labels), int(epochs)] = Accuracies(
            last, lowest, spread, last_runs, lowest_runs
        )
    return table
