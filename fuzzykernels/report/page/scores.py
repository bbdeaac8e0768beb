"""A run's scores in the order of the page: the model's, the baselines', and the clusters'."""

from typing import Any

import torch

from fuzzykernels.data.image_set import UNKNOWN
from fuzzykernels.report.finished import FinishedRun
from fuzzykernels.train.metrics.lines import Score, score_of, what_is_scored
from fuzzykernels.train.metrics.scores import with_intervals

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
