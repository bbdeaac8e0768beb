"""A run's scores in words, for the terminal and the report."""

from typing import Any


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
