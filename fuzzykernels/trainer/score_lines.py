"""A run's scores and epochs in words, for the terminal and the report."""

import math
from typing import Any, NamedTuple

from torch import Tensor

from fuzzykernels.scores import macro_f1_interval
from fuzzykernels.trainer.network import Architecture

_OF_CLUSTERS = {
    "macro_f1_train_map": "macro-F1 of clusters, mapped on training labels",
    "macro_f1_eval_map": "macro-F1 of clusters, mapped on this split",
    "macro_f1_kmeans": "macro-F1 of k-means, mapped on this split",
    "macro_f1_spectral": "macro-F1 of spectral clusters, mapped on this split",
}


class Score(NamedTuple):
    """In percent. Runs of earlier releases stored no interval, and few counts of images."""

    name: str
    value: float
    interval: list[float] | None
    images: int | None

    def basis(self) -> str:
        """What it rests on."""
        parts = [] if self.interval is None else ["{:.1f} to {:.1f}".format(*self.interval)]
        return ", ".join(parts + ([] if self.images is None else [f"{self.images:,} images"]))


def score_of(name: str, within: dict[str, Any], key: str, scale: int = 1) -> Score:
    """From a part of the metrics. A ``scale`` of 100 makes percent of a share."""
    interval = within.get("intervals", {}).get(key)
    interval = interval and [scale * each for each in interval]
    return Score(name, scale * within[key], interval, within.get("images"))


def what_is_scored(metrics: dict[str, Any]) -> str:
    """To follow "The scores are of"."""
    return str(metrics.get("describes", f"the {metrics['split']} split"))


def score_lines(metrics: dict[str, Any]) -> list[Score]:
    """Every score of a run. There are none for a run with no labels."""
    if metrics["split"] is None:
        return []

    def score(name: str, within: dict[str, Any], key: str, scale: int = 1) -> Score:
        return score_of(name, {"images": metrics.get("images")} | within, key, scale)

    lines = [score("accuracy", metrics, "accuracy"), score("macro-F1", metrics, "macro_f1")]
    for name, simple in metrics.get("baselines", {}).items():
        lines.append(
            score(f"macro-F1 of the baseline: {name.replace('_', ' ')}", simple, "macro_f1")
        )
    if disputed := metrics.get("disputed"):
        lines.append(score("accuracy on the disputed images", disputed, "accuracy"))
    clusters = metrics.get("overcluster", {})
    lines += [score(name, clusters, key) for key, name in _OF_CLUSTERS.items() if key in clusters]
    for key, where in (("votes", "the votes"), ("fuzzy", "the votes on fuzzy images")):
        if far := metrics.get(key):
            lines.append(score(f"total variation from {where}", far, "total_variation", 100))
            lines.append(score(f"KL from {where}, 100 × nats", far, "kl_divergence", 100))
    if lowest := metrics.get("lowest_loss"):
        name = f"accuracy at the lowest training loss (epoch {lowest['epoch']})"
        lines.append(score(name, lowest, "accuracy"))
    return lines


def describe_epoch(
    row: dict[str, Any], epochs: int, architecture: Architecture, truth: Tensor, predicted: Tensor
) -> str:
    """A history row as one line, with mutual information beside its ceiling ln k.

    ``truth`` and ``predicted`` are of the validation images.
    """
    parts = [f"{row['phase']} {row['epoch']}/{epochs}", f"loss {row['loss']:.3f}"]
    for kind, outputs in (("class", len(architecture.classes)), ("cluster", architecture.clusters)):
        if (information := row.get(f"{kind}_information")) is not None:
            parts.append(f"{kind} MI {information:.2f}/{math.log(outputs):.2f}")
    if "val_clusters_used" in row:
        parts.append(f"clusters {row['val_clusters_used']:.0f}/{architecture.clusters}")
    if "val_macro_f1" in row:
        f1 = row["val_macro_f1"]
        basis = Score("", f1, macro_f1_interval(truth, predicted, f1), len(truth)).basis()
        parts.append(f"val F1 {f1:.1f} ({basis})")
    return "  ".join([*parts, f"{row['seconds']:.1f} s"])
