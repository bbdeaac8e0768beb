"""One temperature that makes probabilities mean what they say, and how well they do."""

import torch
from torch import Tensor

_BINS = 15
_PRIOR_DEVIATION = 0.3  # of the temperature's logarithm; it decides where labels are few
_MOST_FITTED = 20_000


def fit_temperature(logits: Tensor, targets: Tensor) -> float:
    """The most probable one, from held-out ``logits`` and their distributions over the classes."""
    logits, targets = logits[:_MOST_FITTED], targets[:_MOST_FITTED]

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
