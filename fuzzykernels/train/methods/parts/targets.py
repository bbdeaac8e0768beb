"""The ensemble's targets as a whole: how they spread over the classes, and how to correct that."""

import math

import torch
from torch import Tensor

_ALIGNING_ROUNDS = 10
_SMALLEST = 1e-30


def describe(targets: Tensor, before: Tensor) -> dict[str, float]:
    """Figures for the history. ``before`` has the same images' targets an epoch earlier."""
    top = targets.argmax(1)
    shares = top.bincount(minlength=targets.shape[1]) / len(top)
    return {
        "target_entropy": float(torch.special.entr(targets).sum(1).mean()),
        "target_balance": float(torch.special.entr(shares).sum()) / math.log(len(shares)),
        "target_largest_share": float(shares.max()),
        "target_changed": float((top != before.argmax(1)).float().mean()),
    }


def aligned(targets: Tensor, prior: Tensor) -> Tensor:
    """``targets`` with each class rescaled until their mean nears ``prior`` (Sinkhorn's steps)."""
    targets = targets.clamp(min=_SMALLEST)
    for _ in range(_ALIGNING_ROUNDS):
        targets = (targets / targets.mean(0) * prior).clamp(min=_SMALLEST)
        targets /= targets.sum(1, keepdim=True)
    return targets
