"""The parts of the report that every method has: its header, scores, curves and settings."""

from datetime import date
from itertools import groupby
from pathlib import Path
from typing import Any

import numpy as np
import torch

from fuzzykernels import formats
from fuzzykernels.data.image_set import UNKNOWN
from fuzzykernels.data.options import DataOptions
from fuzzykernels.features.timm_models import without_folders
from fuzzykernels.options import flag, flags_of
from fuzzykernels.report.finished import FinishedRun
from fuzzykernels.scores import with_intervals
from fuzzykernels.trainer.methods import FLAGS, OPTIONS
from fuzzykernels.trainer.score_lines import Score, score_of, what_is_scored
from fuzzykernels.trainer.settings import PATHS, Settings

_NO_CURVE = ("epoch", "phase", "seconds", "learning_rate", "supervised_weight")
_MOST_POINTS = 400
_FOR_LABELS = (
    *("certain", "fuzzy_labels", "soft_labels", "class_level", "selection", "scoring", "encoding"),
    *("warm_up", "alternate", "max_unlabeled", "mutual_information", "information_weight"),
    *("inverse_cross_entropy", "inverse_on_unlabeled", "normal_on_unlabeled", "propagation_weight"),
    "separation_weight",
)
_MEANINGS = {
    "loss": "All that training tries to lower.",
    "cross_entropy": "How badly it fits the training labels. It should fall.",
    "propagated_cross_entropy": "The same, for labels that were spread to alike images.",
    "pseudo_cross_entropy": "The same, for its own confident answers.",
    "spectral_cross_entropy": "How far the clusters are from those of the graph of alike images.",
    "inverse_cross_entropy": "How much images of different classes share clusters. It should fall.",
    "separation": "The same, for all images by their predicted classes.",
    "class_information": "How well two views of an image agree on its class. It should rise.",
    "cluster_information": "How well two views of an image agree on its cluster. It should rise.",
    "overcluster_information": "How well two views agree on the finer clusters. It should rise.",
    "consistency": "How far its answers are from its earlier ones, or those for another view.",
    "contrastive": "How poorly it tells an image's other view from other images.",
    "entropy": "How evenly the clusters are used.",
    "confident_share": "The share of unlabelled images whose answer is sure enough to learn from.",
    "unsupervised_weight": "How much the unlabelled images count.",
    "target_entropy": "How unsure its averaged earlier answers, the targets, are.",
    "target_balance": "How evenly the targets use the classes; 1 is even.",
    "target_largest_share": "The share of the targets that the commonest class has.",
    "target_changed": "The share of the targets whose class changed.",
    "val_accuracy": "On labelled images that are set aside to watch training.",
    "val_macro_f1": "On the same images. It should level off.",
    "val_clusters_used": "How many clusters those images fall in.",
}
_NO_LABELS = (
    "This run has no scores, as no image has a label to hold its answers against. Give the "
    "clusters below classes, or label some images, and train again with --labels."
)
_CLUSTERS = {
    "The model's, named by training labels": ("macro_f1_train_map", ""),
    "The model's, named by the scored images": ("macro_f1_eval_map", "purity"),
    "k-means, named alike": ("macro_f1_kmeans", "purity_kmeans"),
    "Spectral, named alike": ("macro_f1_spectral", "purity_spectral"),
}
_CALIBRATION = "How far its confidence is from how often it is right. Lower is better."
_DISTANCES = {
    "total_variation": (
        "Total variation",
        "The share of its probability that would have to move to match the labels' shares.",
    ),
    "kl_divergence": (
        "KL divergence",
        "Like that, but hard on a confident miss; in hundredths of a nat.",
    ),
}


def describe(run: FinishedRun) -> dict[str, Any]:
    """The template's variables."""
    metrics, history = run.folder.read_metrics(), run.folder.read_history()
    columns = dict.fromkeys(name for row in history for name in row if name not in _NO_CURVE)
    if not run.data.classes:
        columns.pop("unsupervised_weight", None)  # With no other term, there is nothing to weigh.
    phases = [list(rows) for _, rows in groupby(history, lambda row: row["phase"])]
    warnings = metrics.get("warnings", [])
    reasons = [each for each in warnings if each.startswith("there is no score")]
    return {
        "title": run.folder.path.resolve().name,
        "data": run.data_name,
        "day": date.fromtimestamp(run.folder.metrics.stat().st_mtime),
        "release": formats.read_json(run.folder.settings).get("version", ""),
        "metrics": metrics,
        "images": len(run.data.names),
        "labelled": len(run.data.labelled_rows()),
        "warnings": [each for each in warnings if each not in reasons],
        "scores": describe_scores(run, metrics),
        "why_no_scores": f"T{reasons[0][1:]}." if reasons else _NO_LABELS,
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
    title = name.replace("val_", "validation_").replace("_", " ").replace("macro f1", "macro-F1")
    shown = {key: f"{end:.3g}" for key, end in ends.items()}
    return {"name": title, "meaning": _MEANINGS.get(name, ""), "lines": lines, **shown}


def _settings(run: FinishedRun) -> list[tuple[str, list[tuple[str, Any, str]]]]:
    """The flags that the run used. Paths lose their folders, as the page may be passed on."""
    given = run.settings.given | {"backbone": without_folders(run.settings.given["backbone"])}
    unused = {"method", *(() if run.data.classes else _FOR_LABELS)}
    left = {name for name in given if name in FLAGS} - unused
    groups = {"Data": flags_of(DataOptions), "Training": flags_of(Settings), "This method": FLAGS}
    found = []
    for title, names in groups.items():
        own, left = sorted(left.intersection(names)), left.difference(names)
        values = (Path(given[name]).name if name in PATHS else given[name] for name in own)
        helps = (OPTIONS[name].metadata["help"] for name in own)
        found += [(title, list(zip(map(flag, own), values, helps, strict=True)))] * bool(own)
    return found


def describe_scores(run: FinishedRun, metrics: dict[str, Any]) -> dict[str, Any] | None:
    """None for a run with no score. Those of earlier releases have fewer."""
    if metrics["split"] is None:
        return None
    rows, _ = run.scored()
    metrics = {"images": len(rows)} | metrics

    def row(name: str, within: dict[str, Any]) -> dict[str, Any]:
        return {"name": name} | {
            key: score_of(name, within, key) for key in ("macro_f1", "accuracy")
        }

    labels, truth = run.data.labels[run.data.labels != UNKNOWN], run.data.truth[rows]
    constant = with_intervals(truth, torch.full_like(truth, int(labels.bincount().argmax())))
    baselines = metrics.get("baselines", {}) | {"always the commonest class": constant}
    found = metrics.get("overcluster", {})
    return {
        "images": metrics["images"],
        "basis": what_is_scored(metrics),
        "model": row("This model", metrics),
        "baselines": [
            row(name.replace("_", " ").capitalize(), each) for name, each in baselines.items()
        ],
        "further": _further(metrics),
        "clusters": [
            {"name": name, "macro_f1": score_of(name, found, f1)}
            | {"purity": score_of(name, found, purity) if purity in found else None}
            for name, (f1, purity) in _CLUSTERS.items()
            if f1 in found
        ],
    }


def _further(metrics: dict[str, Any]) -> list[dict[str, Any]]:
    found: list[tuple[Score, str]] = []
    if "calibration_error" in metrics:
        found.append(
            (score_of("Calibration error", metrics, "calibration_error", 100), _CALIBRATION)
        )
    if disputed := metrics.get("disputed"):
        meaning = "Against the leading class, where an image's labels disagree."
        found.append((score_of("Accuracy on disputed images", disputed, "accuracy"), meaning))
    explained = set()
    for part, where in (("votes", "all labelled images"), ("fuzzy", "disputed images")):
        for key, (name, meaning) in _DISTANCES.items() if metrics.get(part) else ():
            score = score_of(f"{name} on {where}", metrics[part], key, 100)
            found.append((score, f"{meaning} Lower is better." * (key not in explained)))
            explained.add(key)
    if lowest := metrics.get("lowest_loss"):
        meaning = f"The weights of epoch {lowest['epoch']}, which are not kept."
        found.append((score_of("Accuracy at the lowest loss", lowest, "accuracy"), meaning))
    return [
        {
            "name": each.name,
            "meaning": meaning,
            "score": each._replace(images=each.images or metrics["images"]),
        }
        for each, meaning in found
    ]
