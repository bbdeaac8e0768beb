"""Which kernels serve each kind of loss."""

import torch
from torch import Tensor

from fuzzykernels.backends.interface import SAVED_HEADER, Backward, Call, Forward, Gradients
from fuzzykernels.backends.triton.blocks import divergence
from fuzzykernels.backends.triton.kernels.ensemble import room_for_last_rows, update_cleared
from fuzzykernels.backends.triton.kernels.finishing import finish
from fuzzykernels.backends.triton.kernels.joint_backward import joint_gradients
from fuzzykernels.backends.triton.kernels.joint_forward import joint_sums
from fuzzykernels.backends.triton.kernels.one_term import one_term_gradients, one_term_sums
from fuzzykernels.backends.triton.kernels.temporal_backward import temporal_gradient
from fuzzykernels.backends.triton.kernels.temporal_forward import temporal_sums
from fuzzykernels.backends.triton.kernels.top_classes import top_classes_of_rows
from fuzzykernels.backends.triton.kernels.upsampled import (
    upsampled_gradient,
    upsampled_sums,
    upsampled_top_classes,
)
from fuzzykernels.backends.triton.launching import views_of
from fuzzykernels.backends.triton.plans import WIDEST_JOINT, WIDEST_ROW

_TEMPORAL = ("temporal", "ensemble")
_WITH_JOINT = ("mutual_information", "overclustering", "classification", "window")
_OTHERS = ("inverse_cross_entropy", "ema", "top_class", "upsampled_top_class")
kinds = (*_OTHERS, "upsampled_cross_entropy", *_TEMPORAL, *_WITH_JOINT, *divergence.KINDS)


def _room_for_gradients(call: Call) -> Gradients | None:
    """None where only the backward pass can write them."""
    anchor = call.anchor
    if anchor.dtype == torch.float16 or call.reduction == "none":
        return None
    is_weighted = call.sample_weight is not None or call.class_weight is not None
    if call.kind == "cross_entropy" and (is_weighted or call.ignore_index >= 0):
        return None  # `counted_rows` does not find that divisor.
    needed = [view is not None and view.requires_grad for view in views_of(call)]
    if not any(needed):
        return None
    return tuple([anchor.new_empty(anchor.shape) if need else None for need in needed])


def forward(call: Call, with_gradients: bool) -> Forward | None:
    anchor, differences, gradients, joints = call.anchor, None, None, None
    widest = WIDEST_JOINT if call.has_joint else WIDEST_ROW if call.kind == "ensemble" else None
    if call.is_upsampled or (widest and not call.planes and anchor.shape[-1] > widest):
        return None
    losses = call.empty_losses()
    if with_gradients and not call.has_joint:
        gradients = _room_for_gradients(call)
    if call.has_joint:
        tallies, joints = joint_sums(call, None)
    elif call.kind not in _TEMPORAL:
        tallies = one_term_sums(call, losses[0] if call.has_row_losses else None, gradients)
    else:
        if call.kind == "ensemble":
            differences = anchor.new_empty(anchor.shape, dtype=torch.float32)
        last_rows = room_for_last_rows(call) if call.update else None
        tallies = temporal_sums(call, differences, gradients[0] if gradients else None, last_rows)
        if call.update:
            # Its own launch, since a sample's duplicates in other programs all read the old target.
            saved = losses[0].new_empty(SAVED_HEADER)
            update_cleared(call, last_rows, (tallies, saved, losses))
            return losses, saved, differences, gradients
    return losses, finish(call, tallies, joints, losses), differences, gradients


def sums(
    call: Call, rows: Tensor | None, intermediate: Tensor | None
) -> tuple[Tensor, Tensor | None]:
    if call.has_joint:
        return joint_sums(call, intermediate)
    if call.kind in _TEMPORAL:
        return temporal_sums(call, intermediate), None
    return upsampled_sums(call, rows) if call.is_upsampled else one_term_sums(
        call, rows, None
    ), None


def backward(call: Call, given: Backward) -> None:
    if call.has_joint:
        joint_gradients(call, given)
    elif call.kind in _TEMPORAL:
        temporal_gradient(call, given)
    else:
        (upsampled_gradient if call.is_upsampled else one_term_gradients)(call, given)


def top_classes(call: Call, confidence: Tensor) -> None:
    (upsampled_top_classes if call.is_upsampled else top_classes_of_rows)(call, confidence)
