"""The temporal-ensembling loss against targets that the caller keeps."""

from typing import Any

import torch
from torch import Tensor

from fuzzykernels.backends import reference
from fuzzykernels.backends.distributed import Group, GroupChoice
from fuzzykernels.backends.interface import IGNORE_INDEX, Call, Losses, Weight
from fuzzykernels.losses.dispatch import Loss, checks, dispatch
from fuzzykernels.losses.dispatch.arguments import (
    CLASS_DIM,
    IGNORE,
    LABELS,
    MASK,
    Argument,
    not_negative,
    view,
    weight,
)
from fuzzykernels.losses.terms import LossTerms, cross_entropy, weighted


def _check_targets(name: str, given: Any, call: Call, first: str) -> Tensor:
    logits, dtype = call.anchor, checks.alike(name, given, call.anchor, first).dtype
    if dtype not in (torch.float32, logits.dtype) and not checks.is_autocast(logits):
        raise TypeError(
            f"targets has type {dtype} but logits has {logits.dtype}; "
            "pass targets in float32 or in the type of logits"
        )
    return checks.constant(given, dtype if dtype == logits.dtype else torch.float32)


def _squared_error(logits: Tensor, targets: Tensor, mask: Tensor | None) -> Tensor:
    p = reference.only(mask, logits).softmax(-1)
    return (p - reference.only(mask, targets)).square().mean(-1)


def equation(call: Call, group: Group) -> Losses:
    """Cross-entropy plus the weighted squared error, against ``call.targets``."""
    call = call.replace(anchor=reference.widened(call.anchor))
    squares = reference.by_rows(_squared_error, call.anchor, call.targets, call.mask)
    unsupervised = reference.reduced(squares, call.mask, "mean", group)
    return weighted(cross_entropy(call, group), unsupervised, call)


_PROBABILITIES = not_negative("probabilities, so apply softmax to logits first")
_TARGETS = Argument("targets", "scores", _check_targets, _PROBABILITIES)
WEIGHT = weight("weight", "unsupervised_weight")
_LOSS = Loss(
    "temporal_ensembling_loss",
    "temporal",
    (view("logits"), _TARGETS, LABELS, MASK, WEIGHT, IGNORE, CLASS_DIM),
    equation,
    has_total=True,
    has_heads=False,
)


def temporal_ensembling_loss(
    logits: Tensor,
    targets: Tensor,
    labels: Tensor,
    *,
    weight: Weight = 1.0,
    mask: Tensor | None = None,
    ignore_index: int = IGNORE_INDEX,
    class_dim: int = -1,
    group: GroupChoice = None,
    backend: str = "auto",
) -> LossTerms:
    """Cross-entropy on the labelled rows, and the squared distance of all rows to their targets.

    total = supervised + weight · mean((softmax(logits) − targets)²), the mean taken over rows
    and classes. ``TemporalEnsemble`` also keeps the targets.

    Args:
        logits: ``(batch, classes)``.
        targets: Constant probabilities of that shape, in float32 or the type of ``logits``.
        labels: Integers, ``(batch,)``. A negative label means unlabelled.
        weight: A float or a 0-d tensor.
        mask: Boolean ``(batch,)``, the rows that count in either term. Others may hold anything.
        ignore_index: A label, such as 255, that also means unlabelled.
        class_dim: 1 for ``(batch, classes, *positions)``, where each position is a row.
        group: "world" or a process group, whose rows form one batch; or "local".
        backend: "auto", or a name from ``available_backends``.

    >>> targets = torch.tensor([[0.9, 0.1]])
    >>> temporal_ensembling_loss(torch.zeros(1, 2), targets, torch.tensor([-1])).total
    tensor(0.1600)
    """
    arguments = logits, targets, labels, mask, weight, ignore_index, class_dim
    return LossTerms(*dispatch(_LOSS, arguments, group, backend))
