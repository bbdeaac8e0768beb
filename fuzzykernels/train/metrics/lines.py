"""A run's scores and epochs in words, for the terminal and the report."""

import math
from typing import Any

from fuzzykernels.train.models.network import Architecture


def score_lines(metrics: dict[str, Any]) -> list[tuple[str, float]]:
    """Each score in percent, with its description. There are none for a run with no labels."""
    if metrics["split"] is None:
        return []
    lines = [("accuracy", metrics["accuracy"]), ("macro-F1", metrics["macro_f1"])]
    if clusters := metrics.get("overcluster"):
        lines += [
            ("macro-F1 of clusters, mapped on training labels", clusters["macro_f1_train_map"]),
            ("macro-F1 of clusters, mapped on this split", clusters["macro_f1_eval_map"]),
            ("macro-F1 of k-means, mapped on this split", clusters["macro_f1_kmeans"]),
        ]
    if fuzzy := metrics.get("fuzzy"):
        name = f"distance from the votes, on {fuzzy['images']:,} fuzzy images"
        lines.append((name, 100 * fuzzy["total_variation"]))
    if lowest := metrics.get("lowest_loss"):
        name = f"accuracy at the lowest training loss (epoch {lowest['epoch']})"
        lines.append((name, lowest["accuracy"]))
    return lines


def describe_epoch(row: dict[str, Any], epochs: int, architecture: Architecture) -> str:
    """A history row as one line, with mutual information beside its ceiling ln k."""
    parts = [f"{row['phase']} {row['epoch']}/{epochs}", f"loss {row['loss']:.3f}"]
    for kind, outputs in (("class", len(architecture.classes)), ("cluster", architecture.clusters)):
        if (information := row.get(f"{kind}_information")) is not None:
            parts.append(f"{kind} MI {information:.2f}/{math.log(outputs):.2f}")
    if "val_clusters_used" in row:
        parts.append(f"clusters {row['val_clusters_used']:.0f}/{architecture.clusters}")
    if "val_macro_f1" in row:
        parts.append(f"val F1 {row['val_macro_f1']:.1f}")
    return "  ".join([*parts, f"{row['seconds']:.1f} s"])
