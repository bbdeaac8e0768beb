"""Cross-entropy against a distribution over the classes, such as people's votes."""

from functools import partial
from typing import Any

import torch
from torch import Tensor

from fuzzykernels.backends import reference
from fuzzykernels.backends.distributed import Group, GroupChoice, summed
from fuzzykernels.backends.interface import Call, Losses
from fuzzykernels.losses.dispatch import Loss, checks, dispatch
from fuzzykernels.losses.dispatch.arguments import (
    CLASS_DIM,
    CLASS_WEIGHT,
    MASK,
    REDUCTION,
    SAMPLE_WEIGHT,
    Argument,
    not_negative,
    view,
)


def _check_targets(name: str, given: Any, call: Call, first: str) -> Tensor:
    logits = call.anchor
    if checks.tensor(name, given, checks.NUMBERS, logits, first).shape != logits.shape:
        one_for_all_heads = logits.shape if call.planes else (logits.shape[0], logits.shape[-1])
        checks.shaped(name, given, one_for_all_heads, logits, first)
    is_narrow = given.dtype == logits.dtype
    return checks.constant(given, logits.dtype if is_narrow else reference.loss_type(logits))


def _rows(class_weight: Tensor | None, logits: Tensor, targets: Tensor, counts: Tensor) -> Tensor:
    """−Σ c·t·ln softmax(logits), where a term with t = 0 or c = 0 is 0."""
    if class_weight is not None:
        targets = torch.where(targets == 0, 0, targets * class_weight)
    log_p = reference.log_softmax(reference.guarded(counts, reference.widened(logits)))
    if not reference.is_finite(log_p):
        log_p = torch.where(targets == 0, 0, log_p)
    return -(targets * log_p).sum(-1)


def _equation(call: Call, group: Group) -> Losses:
    logits, targets = call.anchor, reference.only(call.mask, reference.widened(call.targets))
    targets = targets if targets.dim() == logits.dim() else targets[:, None]
    total = targets.sum(-1).expand(logits.shape[:-1])
    weights = (total != 0).to(total.dtype)
    if call.sample_weight is not None:
        weights = torch.where(total != 0, call.sample_weight.view(-1, *[1] * (total.dim() - 1)), 0)
    counts = weights != 0
    rows = reference.by_rows(partial(_rows, call.class_weight), logits, targets, counts)
    losses = torch.where(counts, rows, 0) / torch.where(counts, total, 1) * weights
    if call.reduction != "mean":
        return (reference.reduced(losses, None, call.reduction, group),)
    divisor = summed(weights.sum(), group)
    return (summed(losses.sum(), group) / divisor.masked_fill(divisor == 0, 1),)


_VOTES = (
    "vote counts or probabilities, with a row of zeros for an unlabelled one. "
    "For a teacher's logits, call consistency_loss"
)
_TARGETS = Argument("targets", "scores", _check_targets, not_negative(_VOTES))
_LOSS = Loss(
    "soft_cross_entropy",
    "soft_cross_entropy",
    (view("logits"), _TARGETS, MASK, SAMPLE_WEIGHT, CLASS_WEIGHT, REDUCTION, CLASS_DIM),
    _equation,
)


def soft_cross_entropy(
    logits: Tensor,
    targets: Tensor,
    *,
    class_weight: Tensor | None = None,
    sample_weight: Tensor | None = None,
    mask: Tensor | None = None,
    reduction: str = "mean",
    class_dim: int = -1,
    group: GroupChoice = None,
    backend: str = "auto",
) -> Tensor:
    """−Σ c·t·ln softmax(logits), where t is a row of ``targets`` divided by its sum.

    Args:
        logits: ``(batch, classes)`` or ``(batch, heads, classes)``.
        targets: Constant vote counts or probabilities, ``(batch, classes)``, which serve all heads.
            A row of zeros is unlabelled.
        class_weight: c, ``(classes,)``. It does not enter the mean's divisor, and may be infinite
            for a class with no votes.
        sample_weight: ``(batch,)``, a factor on each row's loss. The mean divides by their sum.
        mask: Boolean ``(batch,)``, the rows that count. Other rows may hold anything.
        reduction: "mean" over the labelled rows in ``mask`` and over heads, "sum", or "none" for
            ``(batch[, heads])``.
        class_dim: 1 for ``(batch, classes, *positions)``, where each position is a row.
        group: "world" or a process group, whose rows form one batch; or "local".
        backend: "auto", or a name from ``available_backends``.

    >>> votes = torch.tensor([[3, 1], [0, 0]])
    >>> soft_cross_entropy(torch.tensor([[40.0, 0.0], [0.0, 0.0]]), votes)
    tensor(10.)
    """
    arguments = logits, targets, mask, sample_weight, class_weight, reduction, class_dim
    return dispatch(_LOSS, arguments, group, backend)[0]
