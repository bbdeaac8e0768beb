"""The parts of the report that every method has: scores, curves, confusion, settings."""

from pathlib import Path
from typing import Any

import numpy as np
from scipy.sparse import coo_array

from fuzzykernels.data.splits import scored_split
from fuzzykernels.options import flag
from fuzzykernels.report.finished import FinishedRun
from fuzzykernels.train.config.request import PATHS
from fuzzykernels.train.metrics.lines import score_lines

_NO_CURVE = ("epoch", "phase", "seconds", "learning_rate", "supervised_weight")
_MOST_POINTS, _MOST_CLASSES = 400, 30


def describe(run: FinishedRun) -> dict[str, Any]:
    """The template's variables."""
    metrics, history = run.folder.read_metrics(), run.folder.read_history()
    columns = dict.fromkeys(name for row in history for name in row if name not in _NO_CURVE)
    return {
        "title": run.folder.path.resolve().name,
        "metrics": metrics,
        "images": len(run.data.names),
        "labelled": len(run.data.labelled_rows()),
        "scores": score_lines(metrics),
        "curves": [_curve(history, name) for name in columns],
        "confusion": _confusion(run),
        "settings": _settings(run),
    }


def _curve(history: list[dict[str, Any]], name: str) -> dict[str, Any]:
    """Points in a square of side 100."""
    rows = [(row["epoch"], row[name]) for row in history if name in row]
    epochs, values = np.array(rows).T
    low, high, last = values.min(), values.max(), len(history)
    across = 100 * (epochs - 1) / max(last - 1, 1)
    down = 100 * (high - values) / (high - low) if high > low else np.full(len(values), 50)
    kept = np.linspace(0, len(values) - 1, min(max(len(values), 2), _MOST_POINTS)).astype(int)
    return {
        "name": name.replace("val_", "validation_").replace("_", " "),
        "points": " ".join(f"{across[at]:.1f},{down[at]:.1f}" for at in kept),
        "epochs": last,
        **{
            key: f"{value:.3g}"
            for key, value in (("low", low), ("high", high), ("last", values[-1]))
        },
    }


def _confusion(run: FinishedRun) -> dict[str, Any] | None:
    if (split := scored_split(run.data)) is None:
        return None
    rows, count = run.data.scorable_rows(split).numpy(), len(run.data.classes)
    pairs = (run.data.truth.numpy()[rows], run.predicted[rows])
    matrix = coo_array((np.ones(len(rows), int), pairs), shape=(count, count)).tocsr()
    totals = matrix.sum(1)
    shown = np.sort(np.argsort(matrix.diagonal() - totals, kind="stable")[:_MOST_CLASSES])
    counts = matrix[shown][:, shown].toarray()
    return {
        "classes": [run.data.classes[number] for number in shown],
        "counts": counts.tolist(),
        "shares": (counts / np.maximum(totals[shown, None], 1)).tolist(),
        "left_out": count - len(shown),
    }


def _settings(run: FinishedRun) -> list[tuple[str, Any]]:
    """The run's flags. Paths lose their folders, since the page is made to be passed on."""
    given = run.settings.given
    return [
        (flag(name), Path(given[name]).name if name in PATHS else given[name]) for name in given
    ]
