"""Which kernels serve each kind of loss."""

import torch
from torch import Tensor

from fuzzykernels.backends.interface import SAVED_HEADER, Backward, Forward, Gradients
from fuzzykernels.backends.kinds import (
    SIGNATURES,
    Inputs,
    Kind,
    Options,
    empty_losses,
    has_row_losses,
)
from fuzzykernels.backends.triton.kernels.ensemble import room_for_last_rows, update_cleared
from fuzzykernels.backends.triton.kernels.finishing import finish
from fuzzykernels.backends.triton.kernels.joint_backward import joint_gradients
from fuzzykernels.backends.triton.kernels.joint_forward import joint_sums
from fuzzykernels.backends.triton.kernels.one_term import one_term_gradients, one_term_sums
from fuzzykernels.backends.triton.kernels.temporal_backward import temporal_gradient
from fuzzykernels.backends.triton.kernels.temporal_forward import temporal_sums
from fuzzykernels.backends.triton.plans import WIDEST_JOINT

_TEMPORAL = (Kind.TEMPORAL, Kind.ENSEMBLE)


def _room_for_gradients(inputs: Inputs, options: Options) -> Gradients | None:
    """None where only the backward pass can write them."""
    anchor = inputs.anchor
    if anchor.dtype == torch.float16 or options.reduction == "none":
        return None
    needed = [view is not None and view.requires_grad for view in inputs[:3]]
    if not any(needed):
        return None
    return tuple([anchor.new_empty(anchor.shape) if need else None for need in needed])


def forward(kind: Kind, inputs: Inputs, options: Options, with_gradients: bool) -> Forward | None:
    anchor = inputs.anchor
    if SIGNATURES[kind].has_joint:
        if anchor.shape[-1] > WIDEST_JOINT and not options.planes:
            return None
        tallies, joints = joint_sums(kind, inputs, options, None)
        losses = empty_losses(kind, anchor, options)
        return losses, finish(kind, tallies, joints, options, losses), None, None, None

    losses, differences = empty_losses(kind, anchor, options), None
    gradients = _room_for_gradients(inputs, options) if with_gradients else None
    if kind not in _TEMPORAL:
        rows = losses[0] if has_row_losses(kind, options) else None
        tallies = one_term_sums(kind, inputs, options, rows, gradients)
    else:
        if kind == Kind.ENSEMBLE:
            differences = anchor.new_empty(anchor.shape, dtype=torch.float32)
        updates = kind == Kind.ENSEMBLE and options.update
        last_rows = room_for_last_rows(inputs) if updates else None
        gradient = gradients[0] if gradients else None
        tallies = temporal_sums(kind, inputs, options, differences, gradient, last_rows)
        if updates:
            # Its own launch, since a sample's duplicates in other programs all read the old target.
            saved = losses[0].new_empty(SAVED_HEADER)
            update_cleared(inputs, options, last_rows, (tallies, saved, losses))
            return losses, saved, differences, gradients, None
    return losses, finish(kind, tallies, None, options, losses), differences, gradients, None


def sums(
    kind: Kind, inputs: Inputs, options: Options, rows: Tensor | None, intermediate: Tensor | None
) -> tuple[Tensor, Tensor | None]:
    if SIGNATURES[kind].has_joint:
        return joint_sums(kind, inputs, options, intermediate)
    if kind in _TEMPORAL:
        return temporal_sums(kind, inputs, options, intermediate), None
    return one_term_sums(kind, inputs, options, rows, None), None


def backward(kind: Kind, inputs: Inputs, options: Options, call: Backward) -> None:
    if SIGNATURES[kind].has_joint:
        joint_gradients(kind, inputs, options, call)
    elif kind in _TEMPORAL:
        temporal_gradient(kind, inputs, options, call)
    else:
        one_term_gradients(kind, inputs, options, call)
