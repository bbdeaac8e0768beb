"""The general path: both passes of any loss on any fused backend, from checked arguments."""

from collections.abc import Sequence

import torch
from torch import Tensor

from fuzzykernels import backends
from fuzzykernels.backends import distributed
from fuzzykernels.backends.distributed import Group
from fuzzykernels.backends.interface import SAVED_HEADER, Backward, Forward, Gradients
from fuzzykernels.backends.kinds import (
    SIGNATURES,
    Inputs,
    Kind,
    Options,
    empty_losses,
    has_row_losses,
    updating_rows,
)
from fuzzykernels.backends.pool import contiguous_like
from fuzzykernels.losses.dispatch import shifts, wide_joint


def empty_intermediate(kind: Kind, anchor: Tensor, options: Options, backend: str) -> Tensor | None:
    """Room for what the backward pass needs besides the inputs and ``saved``, if anything."""
    if kind is Kind.ENSEMBLE:
        return contiguous_like(anchor, torch.float32)
    may_be_wide = SIGNATURES[kind].has_joint and not options.planes
    if may_be_wide and anchor.shape[-1] > backends.widest_joint(backend):
        return anchor.new_empty((2, *anchor.shape), dtype=torch.float32)
    return None


def mark_updated(inputs: Inputs) -> None:
    """Tell autograd that a kernel has written to an ensemble's state."""
    torch._C._increment_version((inputs.averages, inputs.counts))  # type: ignore[arg-type]


def update_ensemble(inputs: Inputs, options: Options, backend: str, group: Group) -> None:
    """Move an ensemble's averages toward the predictions of every process."""
    if group is not None:
        anchor, index = distributed.gather_rows(inputs.anchor, updating_rows(inputs), group)
        inputs = inputs._replace(anchor=anchor, index=index, labels=None, mask=index >= 0)
    backends.kernels(backend).ensemble_update(inputs, options)
    mark_updated(inputs)


def forward(kind: Kind, inputs: Inputs, options: Options, backend: str, group: Group) -> Forward:
    """The forward pass in one call if nothing comes between its steps, else step by step."""
    if group is None and kind is not Kind.JOINT and options.radius:
        if shifts.precomputes(inputs, options, backend):
            return shifts.forward_with_gradients(inputs, options, backend)
    elif group is None and kind is not Kind.JOINT:
        result = backends.kernels(backend).forward(kind, inputs, options, torch.is_grad_enabled())
        if result is not None:
            if options.update:
                mark_updated(inputs)
            return result
    return *stepwise_forward(kind, inputs, options, backend, group), None, None


def stepwise_forward(
    kind: Kind, inputs: Inputs, options: Options, backend: str, group: Group
) -> tuple[tuple[Tensor, ...], Tensor, Tensor | None]:
    """The losses, ``saved`` and ``intermediate``."""
    kernels, anchor = backends.kernels(backend), inputs.anchor
    losses = empty_losses(kind, anchor, options)
    rows = losses[0] if has_row_losses(kind, options) else None
    intermediate = empty_intermediate(kind, anchor, options, backend)
    if options.radius:
        tallies, joints = shifts.sums(inputs, options, backend)
    else:
        summed_kind = Kind.MUTUAL_INFORMATION if kind is Kind.JOINT else kind
        tallies, joints = kernels.sums(summed_kind, inputs, options, rows, intermediate)
    if intermediate is not None and SIGNATURES[kind].has_joint:
        joints = wide_joint.joints(intermediate)
    if group is not None and rows is None:
        tallies, joints = distributed.sum_parts(tallies, joints, group)
    if options.update:
        update_ensemble(inputs, options, backend, group)
    if kind is not Kind.JOINT:
        return losses, kernels.finish(kind, tallies, joints, options, losses), intermediate
    assert joints is not None
    joint = joints.sum(0, dtype=torch.float64).view(losses[0].shape)
    torch.add(joint, joint.mT, out=losses[0])
    return losses, joints.new_ones(SAVED_HEADER), intermediate


def empty_gradients(anchor: Tensor, needed: Sequence[bool]) -> Gradients:
    """Room for the gradients of those views that need one."""
    return tuple(contiguous_like(anchor) if need else None for need in needed)


def backward(kind: Kind, inputs: Inputs, options: Options, backend: str, call: Backward) -> None:
    """Fill ``call.gradients``."""
    if kind is Kind.JOINT:
        # The result's gradient is itself the coupling matrix, with every scale 1.
        (coupling,) = call.grad_outputs
        assert coupling is not None and isinstance(call.saved, Tensor)
        saved = torch.cat([call.saved, (coupling + coupling.mT).float().flatten()])
        kind, call = Kind.MUTUAL_INFORMATION, call._replace(saved=saved, grad_outputs=(saved[0],))
    if options.radius:
        return shifts.backward(inputs, options, backend, call)
    if call.intermediate is not None and SIGNATURES[kind].has_joint:
        assert isinstance(call.saved, Tensor)
        products = wide_joint.grad_probs(call.intermediate, call.saved, call.gradients)
        call = call._replace(grad_probs=products)
    backends.kernels(backend).backward(kind, inputs, options, call)
