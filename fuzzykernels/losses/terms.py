"""What the losses with two parts share: their result, and cross-entropy."""

import math
from functools import partial
from typing import NamedTuple

from torch import Tensor
from torch.utils import _pytree

from fuzzykernels.backends import reference
from fuzzykernels.backends.distributed import Group
from fuzzykernels.backends.interface import Call
from fuzzykernels.losses.dispatch import values


class LossTerms(NamedTuple):
    """Three differentiable scalars: the weighted ``total`` and its two unweighted parts."""

    total: Tensor
    supervised: Tensor
    unsupervised: Tensor


# torch.export.save needs a name for every container that a module returns.
_pytree._register_namedtuple(LossTerms, serialized_type_name="fuzzykernels.LossTerms")


def weighted(supervised: Tensor, unsupervised: Tensor, call: Call) -> tuple[Tensor, ...]:
    """The total of an equation's two parts, and the parts."""
    unsupervised = unsupervised.to(supervised.dtype)
    total = call.supervised_weight * supervised + call.unsupervised_weight * unsupervised
    return total, supervised, unsupervised


def _surprise(from_logits: bool, scores: Tensor, labels: Tensor) -> Tensor:
    classes, scores = scores.shape[-1], reference.guarded(labels >= 0, scores)
    labels = labels.view(-1, *[1] * (scores.dim() - 1)).expand(*scores.shape[:-1], 1)
    position = labels.clamp(0, classes - 1)
    if from_logits:
        log_likelihood = reference.log_softmax(scores).gather(-1, position)
    else:
        log_likelihood = scores.gather(-1, position).masked_fill(labels < 0, 1).log()
    return -log_likelihood.masked_fill(labels >= classes, math.nan)[..., 0]


def cross_entropy(call: Call, group: Group) -> Tensor:
    """The anchor's −ln p[label], averaged over the labelled rows in the mask, and over heads."""
    labels = call.labels if call.mask is None else call.labels.masked_fill(~call.mask, -1)
    values.check_labels(labels, call.anchor.shape[-1])
    losses = reference.by_rows(partial(_surprise, call.from_logits), call.anchor, labels)
    return reference.reduced(losses, labels >= 0, "mean", group)
