"""Each class's variability, beside the accuracy that the runs reached on it."""

import csv
from collections import Counter
from itertools import groupby
from pathlib import Path
from typing import Any

from fuzzykernels.data.image_set import ImageSet
from fuzzykernels.errors import UserError
from fuzzykernels.studies.plans import data_name
from fuzzykernels.studies.runs import Run
from fuzzykernels.studies.tables import figure, mean_and_spread, summary, table, text
from fuzzykernels.studies.variability import SAMPLE, Variability, variability
from fuzzykernels.train.runs import formats as files

_HEADER = ["Data", "Class", "Images", "Scatter", "Neighbour of another class", "Accuracy"]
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
        images = own[0][0].library.original(data, own[0][0].given).images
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
    files.write_csv(path, [*_CSV_HEADER, "accuracy", "accuracy_spread"], rows)
    return f"{table(_HEADER, lines, left=2)}\n{_LEGEND}"


def _accuracies(run: Run, images: ImageSet) -> list[float | None]:
    """Of each class in the scored split, and then of all."""
    metrics = run.folder.read_metrics()
    with run.folder.predictions.open(encoding="utf-8", newline="") as file:
        header, *rows = [*csv.reader(file)] or [[]]
    if len(rows) != len(images.names):
        raise UserError(f"{run.folder.predictions} is damaged; delete the run to train it again")
    split, label, predicted = map(header.index, ("split", "label", "predicted"))
    counts = Counter(
        (truth, row[label] == row[predicted])
        for truth, row in zip(images.truth.tolist(), rows, strict=True)
        if row[split] == metrics["split"]
    )
    pairs = ((counts[number, True], counts[number, False]) for number in range(len(images.classes)))
    shares = [100 * right / (right + wrong) if right + wrong else None for right, wrong in pairs]
    return [*shares, metrics["accuracy"]]
