"""95% intervals of scores, for the chance in which images were scored. Other seeds add to it."""

import numpy as np
from scipy.stats import beta
from torch import Tensor

_DRAWS = 400


def share_interval(hits: float, total: float) -> list[float]:
    """In percent, by Jeffreys' rule."""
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
