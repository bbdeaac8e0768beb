"""The result of a loss that has two parts."""

from typing import NamedTuple

from torch import Tensor

from fuzzykernels.backends.interface import Weights


class LossTerms(NamedTuple):
    """Three differentiable scalars: the weighted ``total`` and its two unweighted parts."""

    total: Tensor
    supervised: Tensor
    unsupervised: Tensor


def weighted(supervised: Tensor, unsupervised: Tensor, weights: Weights) -> LossTerms:
    """Join the reference's two parts."""
    unsupervised = unsupervised.to(supervised.dtype)
    total = weights.supervised * supervised + weights.unsupervised * unsupervised
    return LossTerms(total, supervised, unsupervised)
