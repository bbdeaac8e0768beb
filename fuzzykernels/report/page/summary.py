"""The parts of the report that every method has: scores, curves, confusion, settings."""

from dataclasses import fields
from pathlib import Path
from typing import Any

import numpy as np
from scipy.sparse import coo_array

from fuzzykernels.data.splits import scored_split
from fuzzykernels.report.finished import FinishedRun
from fuzzykernels.train.config.settings import METHOD_NAMES, PATHS, flag
from fuzzykernels.train.metrics.lines import score_lines
from fuzzykernels.train.runs import formats as files

_NO_CURVE = ("epoch", "phase", "seconds", "learning_rate", "supervised_weight")
_MOST_POINTS, _MOST_CLASSES = 400, 30


def describe(run: FinishedRun) -> dict[str, Any]:
    """The template's variables."""
    metrics, history = run.folder.read_metrics(), files.read_csv(run.folder.history)
    columns = [name for name in history[0] if name not in _NO_CURVE] if history else []
    return {
        "title": run.folder.path.resolve().name,
        "metrics": metrics,
        "images": len(run.data.names),
        "labelled": len(run.data.labelled_rows()),
        "scores": score_lines(metrics),
        "curves": [_curve(history, name) for name in columns if any(row[name] for row in history)],
        "confusion": _confusion(run),
        "settings": _settings(run),
    }


def _curve(history: list[dict[str, str]], name: str) -> dict[str, Any]:
    """Points in a square of side 100."""
    rows = [(int(row["epoch"]), float(row[name])) for row in history if row[name]]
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
    """Paths lose their folders, since the page is made to be passed on."""
    settings, listed = run.settings, []
    for setting in fields(settings):
        value = getattr(settings, setting.name)
        if value is not None and settings.method in setting.metadata.get("methods", METHOD_NAMES):
            is_path = setting.name in PATHS
            listed.append((flag(setting.name), Path(value).name if is_path else value))
    return listed
