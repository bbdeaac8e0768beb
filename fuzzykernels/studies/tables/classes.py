"""Each class's variability, beside the accuracy that the runs reached on it."""

from collections import Counter
from itertools import groupby
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from fuzzykernels import formats
from fuzzykernels.data.image_set import UNKNOWN, ImageSet
from fuzzykernels.studies.plans import data_name
from fuzzykernels.studies.runs import Run
from fuzzykernels.studies.tables.markdown import figure, mean_and_spread, summary, text
from fuzzykernels.tables import read_csv, text_table, write_csv

_HEADER = ["Data", "Class", "Images", "Scatter", "Neighbour of another class", "Accuracy"]
SAMPLE = 5000
_SIDE = 32  # Larger images are averaged down to this, which bounds the memory.
_CHUNK = 256


class Variability(NamedTuple):
    """Neither figure depends on the pixels' scale. None stands for one with nothing to measure."""

    images: int
    scatter: float | None  # mean squared distance to the class's mean, over that to the whole mean
    other_neighbour: float | None  # percent of images whose nearest one is of another class


_CSV_HEADER = ["data", "labels", "epochs", "class", *Variability._fields]
_LEGEND = f"""\
Scatter is the mean squared distance of the pixels from their class's mean, over that of all images
from the whole mean: 0 if a class's images are all alike, and near 1 if the class says nothing of
them. The next column is the percentage of images whose nearest one, within a draw of up to
{SAMPLE:,}, is of another class. Accuracy is at the last epoch, over all runs on that data."""


def write_classes(arms: list[list[Run]], path: Path) -> str:
    """Write the CSV file, in which a blank class means all of them, and return the Markdown."""
    lines: list[list[str]] = []
    rows: list[list[Any]] = []
    for data, group in groupby(arms, key=lambda runs: runs[0].arm.data):
        name, own = data_name(data), list(group)
        images = own[0][0].library.original(data, own[0][0].given)
        scores = [[_accuracies(run, images) for run in runs] for runs in own]
        by_class, overall = variability(images)
        for number, measured in enumerate([*by_class, overall]):
            label = None if measured is overall else images.classes[number]
            values = [[each[number] for each in arm] for arm in scores]
            for runs, some in zip(own, values, strict=True):
                setting = [name, runs[0].given["labeled"], runs[0].given["epochs"]]
                rows.append([*setting, label, *measured, *mean_and_spread(some)])
            lines.append(
                [
                    text(name),
                    "**all**" if label is None else text(label),
                    f"{measured.images:,}",
                    figure(measured.scatter, digits=3),
                    figure(measured.other_neighbour),
                    summary(value for some in values for value in some),
                ]
            )
    write_csv(path, [*_CSV_HEADER, "accuracy", "accuracy_spread"], rows)
    return f"{text_table(_HEADER, lines, left=2)}\n\n{_LEGEND}"


def _accuracies(run: Run, images: ImageSet) -> list[float | None]:
    """The accuracy on each class in the scored split, and then on all."""
    metrics = run.folder.read_metrics()
    with formats.parsing(run.folder.predictions):
        counts = Counter(
            (truth, row["label"] == row["predicted"])
            for truth, row in zip(
                images.truth.tolist(), read_csv(run.folder.predictions), strict=True
            )
            if row["split"] == metrics["split"]
        )
    pairs = ((counts[number, True], counts[number, False]) for number in range(len(images.classes)))
    shares = [100 * right / (right + wrong) if right + wrong else None for right, wrong in pairs]
    return [*shares, metrics["accuracy"]]


def variability(data: ImageSet) -> tuple[list[Variability], Variability]:
    """The variability of each class and of all, over all images whose class is known.

    Neighbours are sought within a fixed draw of ``SAMPLE`` images.
    """
    rows, classes = (data.truth != UNKNOWN).nonzero().flatten(), len(data.classes)
    sizes = data.truth[rows].bincount(minlength=classes)
    within, total = _scatter(data, rows, sizes)
    sample = rows[torch.randperm(len(rows), generator=torch.Generator().manual_seed(0))[:SAMPLE]]
    truth = data.truth[sample]
    strays = truth[_nearest(data, sample)] != truth

    def of(chosen: Tensor) -> Variability:
        count, sampled = int(sizes[chosen].sum()), strays[chosen[truth]]
        scatter = within[chosen].sum().item() / count / total if count and total else None
        share = 100 * sampled.double().mean().item() if len(sampled) else None
        return Variability(count, scatter, share)

    numbers = torch.arange(classes)
    return [of(numbers == number) for number in numbers], of(numbers >= 0)


def _pixels(data: ImageSet, rows: Tensor) -> Tensor:
    images = data.images[rows].float()
    if max(images.shape[2:]) > _SIDE:
        height, width = (min(side, _SIDE) for side in images.shape[2:])
        images = functional.adaptive_avg_pool2d(images, (height, width))
    return images.flatten(1)


def _scatter(data: ImageSet, rows: Tensor, sizes: Tensor) -> tuple[Tensor, float]:
    """Each class's summed squared distance to its mean, and the mean one to the whole mean."""
    origin = _pixels(data, rows[:1]).double()  # Equal images then give exactly 0.
    sums, squares = origin.new_zeros(len(sizes), origin.shape[1]), origin.new_zeros(len(sizes))
    for chunk in rows.split(_CHUNK):
        pixels = _pixels(data, chunk).double() - origin
        sums.index_add_(0, data.truth[chunk], pixels)
        squares.index_add_(0, data.truth[chunk], pixels.square().sum(1))
    within = (squares - sums.square().sum(1) / sizes.clamp(min=1)).clamp(min=0)
    return within, (squares.sum() / len(rows) - (sums.sum(0) / len(rows)).square().sum()).item()


def _nearest(data: ImageSet, rows: Tensor) -> Tensor:
    pixels = torch.cat([_pixels(data, chunk) for chunk in rows.split(_CHUNK)])
    pixels -= pixels.mean(0)
    lengths, nearest = pixels.square().sum(1), []
    for some in torch.arange(len(rows)).split(_CHUNK):
        distances = lengths - 2 * pixels[some] @ pixels.T
        distances[torch.arange(len(some)), some] = torch.inf
        nearest.append(distances.argmin(1))
    return torch.cat(nearest)
