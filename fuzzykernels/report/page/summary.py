"""The parts of the report that every method has: its header, scores, curves and settings."""

from datetime import date
from itertools import groupby
from pathlib import Path
from typing import Any

import numpy as np

from fuzzykernels.options import flag
from fuzzykernels.report.finished import FinishedRun
from fuzzykernels.train.config.request import PATHS
from fuzzykernels.train.metrics.lines import score_lines, what_is_scored
from fuzzykernels.train.models.timm_models import without_folders
from fuzzykernels.train.runs import formats

_NO_CURVE = ("epoch", "phase", "seconds", "learning_rate", "supervised_weight")
_MOST_POINTS = 400
_FOR_LABELS = (
    *("certain", "fuzzy_labels", "soft_labels", "class_level", "selection", "scoring", "encoding"),
    *("warm_up", "alternate", "max_unlabeled", "mutual_information", "information_weight"),
    *("inverse_cross_entropy", "inverse_on_unlabeled", "normal_on_unlabeled", "propagation_weight"),
)


def describe(run: FinishedRun) -> dict[str, Any]:
    """The template's variables."""
    metrics, history = run.folder.read_metrics(), run.folder.read_history()
    columns = dict.fromkeys(name for row in history for name in row if name not in _NO_CURVE)
    if not run.data.classes:
        columns.pop("unsupervised_weight", None)  # With no other term, there is nothing to weigh.
    phases = [list(rows) for _, rows in groupby(history, lambda row: row["phase"])]
    scored = len(run.scored()[0])
    return {
        "title": run.folder.path.resolve().name,
        "data": run.data_name,
        "day": date.fromtimestamp(run.folder.metrics.stat().st_mtime),
        "release": formats.read_json(run.folder.settings).get("version", ""),
        "metrics": metrics,
        "images": len(run.data.names),
        "labelled": len(run.data.labelled_rows()),
        "scores": score_lines({"images": scored} | metrics),
        "basis": f"They rest on {scored:,} images: {what_is_scored(metrics)}.",
        "phases": [_phase(rows, len(history)) for rows in phases],
        "curves": [
            _curve(phases, name, len(history))
            for name in columns
            if any(row.get(name) for row in history)
        ],
        "settings": _settings(run),
    }


def _phase(rows: list[dict[str, Any]], epochs: int) -> dict[str, Any]:
    first, last = rows[0]["epoch"], rows[-1]["epoch"]
    start, width = (round(100 * each / epochs, 2) for each in (first - 1, len(rows)))
    return {"name": rows[0]["phase"], "first": first, "last": last, "start": start, "width": width}


def _curve(phases: list[list[dict[str, Any]]], name: str, epochs: int) -> dict[str, Any]:
    """A line for each phase, in a square of side 100."""
    parts = [np.array([(r["epoch"], r[name]) for r in rows if name in r]) for rows in phases]
    parts = [part for part in parts if len(part)]
    values = np.concatenate(parts)[:, 1]
    low, high, lines = values.min(), values.max(), []
    for part in parts:
        kept = np.linspace(0, len(part) - 1, min(max(len(part), 2), _MOST_POINTS)).astype(int)
        across = 100 * (part[kept, 0] - 0.5) / epochs
        if len(part) == 1:  # A lone point would hardly show.
            across += np.array([-30, 30]) / epochs
        down = 100 * (high - part[kept, 1]) / (high - low) if high > low else 0 * across + 50
        lines.append(" ".join(map("{:.1f},{:.1f}".format, across, down)))
    ends = {"low": low, "high": high, "last": values[-1]}
    title = name.replace("val_", "validation_").replace("_", " ")
    return {"name": title, "lines": lines, **{key: f"{end:.3g}" for key, end in ends.items()}}


def _settings(run: FinishedRun) -> list[tuple[str, Any]]:
    """The flags that the run used. Paths lose their folders, as the page may be passed on."""
    given = run.settings.given | {"backbone": without_folders(run.settings.given["backbone"])}
    return [
        (flag(name), Path(value).name if name in PATHS else value)
        for name, value in given.items()
        if run.data.classes or name not in _FOR_LABELS
    ]
