"""The tables of the temporal-ensembling studies, beside those of the paper."""

import statistics
from collections.abc import Iterator, Sequence
from itertools import zip_longest
from pathlib import Path
from typing import Any

from fuzzykernels.data.image_set import Split
from fuzzykernels.files import write_bytes
from fuzzykernels.studies import published
from fuzzykernels.studies.plans import Plan, Request, data_name
from fuzzykernels.studies.runs import Run
from fuzzykernels.studies.tables.classes import write_classes
from fuzzykernels.studies.tables.markdown import (
    changed_settings,
    figure,
    mean_and_spread,
    summary,
    text,
)
from fuzzykernels.tables import text_table, write_csv

_TITLES = {
    "epochs": "the length of training",
    "labels": "the number of labels",
    "seed-images": "which images have labels",
}
_SETTING = ["Data", "Labels", "Epochs"]
_HEADER = [*_SETTING, "Last epoch", "Published, last", "Lowest loss", "Published, best model"]
_LEGEND = """\
Accuracy in percent: the mean ± standard deviation over seeds {seeds}. A seed draws the labelled
images and the initial weights. The published figures are those of Vohra and Ravikiran (2020), whose
"best model" is the epoch with the lowest training loss. Their deviations divide by the number of
runs, and these by one less."""


class _Row:
    """The runs of one setting, and the paper's."""

    def __init__(self, study: str, runs: list[Run]) -> None:
        self.runs, self.name = runs, data_name(runs[0].arm.data)
        self.labels, self.epochs = runs[0].given["labeled"], runs[0].given["epochs"]
        self.metrics = [run.folder.read_metrics() for run in runs]
        self.last = [each["accuracy"] for each in self.metrics]
        self.lowest = [each["lowest_loss"]["accuracy"] for each in self.metrics]
        self.known = published.recognise(self.name)
        self.paper = published.ensembling(self.known, self.labels, self.epochs)
        has_draws = (self.labels, self.epochs) == (published.DRAW_LABELS, published.DRAW_EPOCHS)
        if study == "seed-images" and has_draws and self.known:
            draws = published.DRAWS[self.known]
            self.paper = published.Accuracies(statistics.mean(draws), last_runs=draws)
        self.setting = [self.name, self.labels, self.epochs]
        self.cells = [text(self.name), str(self.labels), str(self.epochs)]


def write_ensembling(request: Request, plan: Plan, arms: list[list[Run]], out: Path) -> str:
    """Write the study's tables and pictures, each named after it, and return its Markdown."""
    from fuzzykernels.studies.tables import figures  # Only these studies need matplotlib.

    name, rows = request.name, [_Row(request.name, runs) for runs in arms]
    parts = [
        f"# Temporal ensembling: {_TITLES[name]}",
        plan.remark,
        *changed_settings(request.settings),
        _means(rows, out / f"{name}.csv", with_range=name == "seed-images"),
        _LEGEND.format(seeds=list(plan.seeds)),
        *dict.fromkeys(note for row in rows for note in _notes(row, name)),
        "## Each run",
        _singles(rows, out / f"{name}-runs.csv"),
        "Runs are in the order of their seeds. The paper's runs have other draws than these.",
        "## Variability within the classes",
        write_classes(arms, out / f"{name}-classes.csv"),
    ]
    page = "\n\n".join(filter(None, parts)) + "\n"
    write_bytes(out / f"{name}.md", page.encode())
    (pictures := out / f"{name}-figures").mkdir(exist_ok=True)
    for runs in arms:
        figures.write_curves(runs, pictures / f"{runs[0].arm.folder}-curves.png")
        figures.write_draws(runs, pictures / f"{runs[0].arm.folder}-draws.png")
    return page


def _means(rows: list[_Row], path: Path, with_range: bool) -> str:
    lines, records = [], []
    for row in rows:
        last, lowest, spread = row.paper[:3]
        cells = [summary(row.last, 2), figure(last, digits=2)]
        cells += [summary(row.lowest, 2), figure(lowest, spread, 2)]
        ranges = [_range(runs) if with_range else "" for runs in (row.last, row.paper.last_runs)]
        lines.append([*row.cells, *cells, *ranges])
        ours = [*mean_and_spread(row.last), *mean_and_spread(row.lowest)]
        about = [row.metrics[0]["split"], len(row.runs)]
        records.append([*row.setting, *about, *ours, last, lowest, spread])
    header = ["data", "labels", "epochs", "split", "runs"]
    header += ["last", "last_spread", "lowest_loss", "lowest_loss_spread"]
    header += ["published_last", "published_lowest_loss", "published_lowest_loss_spread"]
    write_csv(path, header, records)
    return text_table([*_HEADER, "Range, last", "Published range"], lines)


def _singles(rows: list[_Row], path: Path) -> str:
    lines: list[list[str]] = []
    records: list[list[Any]] = []
    for row in rows:
        columns = (row.last, row.paper.last_runs, row.lowest, row.paper.lowest_loss_runs)
        lines.append([*row.cells, *(", ".join(f"{x:.2f}" for x in runs) for runs in columns)])
        for run, metrics in zip(row.runs, row.metrics, strict=True):
            lowest = metrics["lowest_loss"]
            scores = [metrics["accuracy"], lowest["accuracy"], lowest["epoch"], metrics["seconds"]]
            records.append([*row.setting, "measured", run.seed, *scores])
        for number, pair in enumerate(zip_longest(*row.paper[3:]), 1):
            records.append([*row.setting, "published", number, *pair, None, None])
    header = ["data", "labels", "epochs", "source", "run", "last", "lowest_loss"]
    write_csv(path, [*header, "lowest_loss_epoch", "seconds"], records)
    return text_table(_HEADER, lines)


def _range(values: Sequence[float]) -> str:
    return f"{min(values):.2f} to {max(values):.2f}" if values else ""


def _notes(row: _Row, study: str) -> Iterator[str]:
    if row.known is None:
        return
    run, name = row.runs[0], text(row.name)
    images = run.library.original(run.arm.data, run.given)
    sizes = len(images.rows(Split.TRAIN)), len(images.rows(Split.TEST))
    if sizes != published.SPLIT_SIZES:
        yield (
            f"**{name} is not the paper's split.** It has {len(images.names):,} images in all, and "
            f"its {row.metrics[0]['split']} split is scored. The paper trains on 60,000 and scores "
            "10,000 others."
        )
    if mean := published.APPENDIX_MEANS.get((row.known, row.labels, row.epochs)):
        yield (
            f"For {name} with {row.labels} labels and {row.epochs} epochs, the paper's main tables "
            f"print {row.paper.lowest_loss}, but the five runs in its appendix average {mean}."
        )
    if study == "labels" and row.known in published.FULLY_SUPERVISED:
        classifier, accuracy, few = published.FULLY_SUPERVISED[row.known]
        yield (
            f"On {name}, the paper's table 6 sets its {few} with 500 labels beside {accuracy} for "
            f"{classifier} with all 60,000."
        )
