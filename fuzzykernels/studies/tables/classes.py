"""Each class's variability, beside the accuracy that the runs reached on it."""

from collections import Counter
from itertools import groupby
from pathlib import Path
from typing import Any

from fuzzykernels.data.image_set import ImageSet
from fuzzykernels.studies.plans import data_name
from fuzzykernels.studies.runs import Run
from fuzzykernels.studies.tables.markdown import figure, mean_and_spread, summary, text
from fuzzykernels.studies.variability import SAMPLE, Variability, variability
from fuzzykernels.tables import read_csv, text_table, write_csv
from fuzzykernels.train.runs import formats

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
