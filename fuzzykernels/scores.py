"""Scores in percent with their 95% intervals, and calibration.

An interval is for the chance in which images were scored. Other seeds add to it.
"""

from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

_DRAWS = 400
_BINS = 15
_PRIOR_DEVIATION = 0.3  # of the temperature's logarithm; it decides where labels are few
_MOST_FITTED = 20_000


def macro_f1(truth: Tensor, predicted: Tensor) -> float:
    """Over the classes that occur in ``truth``, as no other can be scored."""
    from sklearn.metrics import f1_score  # The flags come from modules that import without it.

    classes = truth.unique().numpy()
    return 100 * float(f1_score(truth.numpy(), predicted.numpy(), labels=classes, average="macro"))


def classification_scores(truth: Tensor, predicted: Tensor) -> dict[str, float]:
    """Accuracy and macro-F1."""
    accuracy = 100 * int((predicted == truth).sum()) / len(truth)
    return {"accuracy": accuracy, "macro_f1": macro_f1(truth, predicted)}


def with_intervals(truth: Tensor, predicted: Tensor) -> dict[str, Any]:
    """``classification_scores``, and their ``intervals``."""
    scores = classification_scores(truth, predicted)
    intervals = {
        "accuracy": share_interval(int((predicted == truth).sum()), len(truth)),
        "macro_f1": macro_f1_interval(truth, predicted, scores["macro_f1"]),
    }
    return scores | {"intervals": intervals}


def vote_distances(predicted: Tensor, votes: Tensor) -> dict[str, Any]:
    """How far predicted probabilities lie from the shares of the votes, on average."""
    shares = votes / votes.sum(1, keepdim=True)
    log_predicted = predicted.clamp(min=torch.finfo(predicted.dtype).tiny).log()
    distances = {
        "total_variation": (predicted - shares).abs().sum(1) / 2,
        "kl_divergence": functional.kl_div(log_predicted, shares, reduction="none").sum(1),
    }
    return {
        "images": len(votes),
        **{name: float(each.mean()) for name, each in distances.items()},
        "intervals": {name: mean_interval(each) for name, each in distances.items()},
    }


def share_interval(hits: float, total: float) -> list[float]:
    """In percent, by Jeffreys' rule."""
    from scipy.stats import beta

    low, high = beta.interval(0.95, hits + 0.5, total - hits + 0.5)
    return [100 * float(low) if hits else 0.0, 100 * float(high) if hits < total else 100.0]


def macro_f1_interval(truth: Tensor, predicted: Tensor, score: float) -> list[float]:
    """A Bayesian bootstrap around ``score``.

    Half a hit and half a miss are added, shared by the classes, so that a few hits with no miss
    leave some doubt.
    """
    pairs, counts = np.unique(np.stack([truth, predicted]), axis=1, return_counts=True)
    classes = np.unique(pairs[0])
    is_hit = pairs[0] == pairs[1]
    random, prior, scores = np.random.RandomState(0), 0.5 / len(classes), []
    for _ in range(_DRAWS):
        weights = random.gamma(counts)
        hits, true, claimed = (
            np.bincount(row + 1, each, classes[-1] + 2)[classes + 1]
            for row, each in (
                (pairs[0], weights * is_hit),
                (pairs[0], weights),
                (pairs[1], weights),
            )
        )
        extra_hits, extra_misses = 2 * random.gamma(prior, size=(2, len(classes)))
        total = true + claimed + extra_hits + extra_misses
        scores.append(100 * np.mean((2 * hits + extra_hits) / total))
    low, high = np.percentile(scores, [2.5, 97.5])
    return [min(float(low), score), max(float(high), score)]


def mean_interval(values: Tensor) -> list[float]:
    """Of the mean of values that are not negative."""
    mean, error = float(values.mean()), float(values.std(correction=0)) / len(values) ** 0.5
    return [max(mean - 1.96 * error, 0.0), mean + 1.96 * error]


def fit_temperature(logits: Tensor, targets: Tensor) -> float:
    """The most probable one, from held-out ``logits`` and their distributions over the classes."""
    logits, targets = logits[:_MOST_FITTED], targets[:_MOST_FITTED]
    # One more image, of any class, as in Platt's scaling: a few hits must not make a model certain.
    targets = targets + 1 / targets.numel()

    def cost(logarithm: Tensor) -> float:
        likelihood = (targets * (logits / logarithm.exp()).log_softmax(1)).sum()
        return float((logarithm / _PRIOR_DEVIATION) ** 2 / 2 - likelihood)

    return float(min(torch.linspace(-1.5, 2.5, 161), key=cost).exp())


def calibration_error(probabilities: Tensor, truth: Tensor) -> float:
    """The mean gap between confidence and accuracy, in 15 bins of confidence. From 0 to 1."""
    confidence, predicted = probabilities.max(1)
    bins = (confidence * _BINS).long().clamp(max=_BINS - 1)
    gaps = torch.zeros(_BINS).index_add_(0, bins, confidence - (predicted == truth).float())
    return float(gaps.abs().sum()) / len(truth)
