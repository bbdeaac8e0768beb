"""Cross-entropy against labels, which may be larger than the logits."""

import math
from functools import partial
from typing import Any

import torch
from torch import Tensor

from fuzzykernels.backends import reference
from fuzzykernels.backends.distributed import Group, GroupChoice, summed
from fuzzykernels.backends.interface import IGNORE_INDEX, Call, Forward, Losses
from fuzzykernels.losses import upsampling
from fuzzykernels.losses.dispatch import Loss, checks, dispatch, values
from fuzzykernels.losses.dispatch.arguments import (
    CLASS_DIM,
    CLASS_WEIGHT,
    IGNORE,
    MASK,
    REDUCTION,
    SAMPLE_WEIGHT,
    Argument,
    per_row,
    view,
)


def _rows(call: Call, logits: Tensor, labels: Tensor, kept: Tensor) -> Tensor:
    """``kept`` is the target at each label, and negative for a row that does not count."""
    log_p = reference.log_softmax(reference.guarded(kept >= 0, reference.widened(logits)))
    picked = log_p.gather(-1, labels[..., None].expand(*logits.shape[:-1], 1))[..., 0]
    losses = -torch.where(kept > 0, picked, 0) * kept
    if not call.label_smoothing:
        return losses
    if (weight := call.class_weight) is not None:
        log_p = (log_p if reference.is_finite(log_p) else log_p.where(weight != 0, 0)) * weight
    return losses - call.label_smoothing * log_p.mean(-1)


def _equation(call: Call, group: Group) -> Losses:
    logits, classes = call.anchor, call.anchor.shape[call.class_dim]
    if call.is_upsampled:
        logits = upsampling.upsampled(call, call.labels.shape[1:]).flatten(0, 2)

    def by_row(given: Tensor) -> Tensor:
        return given.view(len(logits), *[1] * (logits.dim() - 2))

    labels = by_row(call.labels)
    is_counted = (labels >= 0) & (labels != call.ignore_index)
    is_counted = is_counted if call.mask is None else is_counted & by_row(call.mask)
    labels = labels.where(is_counted, 0)
    values.check_labels(labels, classes)
    weights = is_counted.to(reference.loss_type(logits))
    if call.sample_weight is not None:
        weights = by_row(call.sample_weight).where(is_counted, 0)
    weights, labels = weights.where(labels < classes, math.nan), labels.clamp(max=classes - 1)
    is_counted = weights != 0
    own = is_counted.to(weights) if call.class_weight is None else call.class_weight[labels]
    kept = (own * (1 - call.label_smoothing)).where(is_counted, -1)
    losses = reference.by_rows(partial(_rows, call), logits, labels, kept).where(is_counted, 0)
    if call.reduction != "mean":
        return (reference.reduced(losses * weights, None, call.reduction, group),)
    divisor = summed((weights * own.where(is_counted, 0)).expand_as(losses).sum(), group)
    return (summed((losses * weights).sum(), group) / divisor.masked_fill(divisor == 0, 1),)


def _check_labels(name: str, given: Any, call: Call, first: str) -> Tensor:
    """The kernels compare them with ``ignore_index``, which spares a copy."""
    if call.is_upsampled:
        if checks.tensor(name, given, checks.INTEGERS).dim() != 3:
            raise ValueError(
                f"{name} has shape {tuple(given.shape)}; expected (batch, height, width)"
            )
        upsampling.check_images(first, call, given.shape[1:])
    return per_row(name, given, checks.INTEGERS, call, first).to(torch.int64)


class _Upsampled(Loss):
    has_rows = False

    def at_once(self, call: Call, backend: str) -> Forward | None:
        if backend == "cpu":  # Its upsampling kernels do not look for doubtful values.
            self.check_values(call)
        return super().at_once(call, backend)


def check_upsample(upsample: str | None) -> None:
    """Refuse a name that is no way of upsampling."""
    if upsample is not None and upsample != "bilinear":
        raise ValueError(f"upsample is {upsample!r}; expected None or 'bilinear'")


_SMOOTHING = Argument(
    "label_smoothing",
    "float",
    lambda name, value, *call: checks.within(name, checks.number(name, value), 0, 1),
)
_OTHERS = (
    *(Argument("labels", "rows", _check_labels), MASK, SAMPLE_WEIGHT, CLASS_WEIGHT),
    *(_SMOOTHING, IGNORE, REDUCTION, CLASS_DIM),
)
_LOSS = Loss("cross_entropy", "cross_entropy", (view("logits"), *_OTHERS), _equation)
_UPSAMPLED = _Upsampled(
    "cross_entropy",
    "upsampled_cross_entropy",
    (view("logits", is_masked=False), *_OTHERS, upsampling.ALIGN_CORNERS),
    _equation,
    variant={"upsample": "bilinear"},
)


def cross_entropy(
    logits: Tensor,
    labels: Tensor,
    *,
    upsample: str | None = None,
    align_corners: bool = False,
    class_weight: Tensor | None = None,
    sample_weight: Tensor | None = None,
    label_smoothing: float = 0.0,
    ignore_index: int = IGNORE_INDEX,
    mask: Tensor | None = None,
    reduction: str = "mean",
    class_dim: int = -1,
    group: GroupChoice = None,
    backend: str = "auto",
) -> Tensor:
    """``F.cross_entropy``, after ``F.interpolate`` if asked, and 0 where no row is labelled.

    Args:
        logits: ``(batch, classes)`` or ``(batch, heads, classes)``.
        labels: Integers, ``(batch,)``. A negative label means unlabelled.
        upsample: "bilinear" brings ``(batch, classes, h, w)`` logits to the size of ``(batch,
            height, width)`` labels, and never stores the result. It needs ``class_dim=1``.
        align_corners: As in ``F.interpolate``.
        class_weight: ``(classes,)``. The mean divides by the sum of the labels' weights.
        sample_weight: Shaped as ``labels``, a factor on each row's loss and on its share of the
            mean's divisor.
        label_smoothing: The share of each target that is spread evenly over the classes.
        ignore_index: A label, such as 255, that also means unlabelled.
        mask: Boolean, shaped as ``labels``, the rows that count.
        reduction: "mean" over the labelled rows in ``mask`` and over heads, "sum", or "none".
        class_dim: 1 for ``(batch, classes, *positions)``, where each position is a row.
        group: "world" or a process group, whose rows form one batch; or "local".
        backend: "auto", or a name from ``available_backends``.

    >>> logits, labels = torch.zeros(1, 4, 2, 2), torch.ones(1, 8, 8, dtype=torch.int64)
    >>> cross_entropy(logits, labels, upsample="bilinear", class_dim=1)
    tensor(1.3863)
    """
    tensors = logits, labels, mask, sample_weight, class_weight
    arguments = *tensors, label_smoothing, ignore_index, reduction, class_dim
    if upsample is None:
        return dispatch(_LOSS, arguments, group, backend)[0]
    check_upsample(upsample)
    loss = dispatch(_UPSAMPLED, (*arguments, align_corners), group, backend)[0]
    return loss.view(labels.shape) if reduction == "none" else loss
