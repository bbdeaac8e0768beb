"""Sends a loss to the first of four ways that can serve the call.

1. The fast path: one compiled call that recognises plainly right arguments and computes the loss.
   At the papers' sizes, checking them in Python would cost more than the kernels.
2. The reference: the loss's equation in PyTorch, where no fused backend serves.
3. A registered operator, when a compiler or tracer needs to see the call.
4. The general path: checked arguments and the fused kernels, step by step if they must be.
"""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

from fuzzykernels import backends
from fuzzykernels.backends import distributed, values
from fuzzykernels.backends.distributed import Group
from fuzzykernels.backends.interface import Losses
from fuzzykernels.backends.kinds import Inputs, Kind, Options, check_signature, has_row_losses
from fuzzykernels.losses import checks
from fuzzykernels.losses.dispatch import autograd, general, operator, positions
from fuzzykernels.losses.dispatch.tracing import is_traced, needs_operator

__all__ = ["Loss", "dispatch"]


class Loss(NamedTuple):
    """What a loss's file gives the dispatcher."""

    name: str
    """Its row in the table that ranks the GPU backends."""
    kind: Kind
    check: Callable[[Inputs, Options], tuple[Inputs, Options]]
    """Refuses bad arguments by their public names, and returns them as the kernels take them."""
    equation: Callable[[Inputs, Options, Group], Losses]
    """The reference."""


def dispatch(loss: Loss, inputs: Inputs, options: Options, group: Group, backend: str) -> Losses:
    """A loss's results from its unchecked arguments, differentiable in the views."""
    is_eager = group is None and not is_traced()
    if is_eager and (losses := _fast_path(loss, inputs, options, backend)):
        return losses
    checks.class_dim(options.class_dim)
    inputs, options = loss.check(inputs, options)
    checks.group(group)
    check_signature(loss.kind, inputs, options)
    shape, class_dim = inputs.anchor.shape, options.class_dim
    chosen = backends.choose(backend, loss.name, inputs.anchor, shape[class_dim], options.radius)
    inputs, options = positions.arranged(loss.kind, inputs, options, chosen)
    # The kernels notice bad values as they go, which saves Python a pass over large inputs.
    losses = _fast_path(loss, inputs, options, backend) if is_eager and class_dim == 1 else None
    backend = backends.as_asked(backend, chosen)
    losses = losses or _checked(loss, autograd.saveable(inputs), options, group, backend)
    if class_dim == 1 and has_row_losses(loss.kind, options):
        return (losses[0].view(shape[0], *shape[2:]),)
    return losses


def _checked(loss: Loss, inputs: Inputs, options: Options, group: Group, backend: str) -> Losses:
    kind = loss.kind
    if backend != "reference" and needs_operator(*inputs, *options):
        return operator.call(kind, inputs, options, backend, group)
    values.check_scores(kind, inputs, options)
    if backend == "reference":
        return loss.equation(inputs, options, group)
    forward = general.forward(kind, inputs, options, backend, group)
    return autograd.attach(kind, inputs, options, backend, distributed.size(group), forward)


def _fast_path(loss: Loss, inputs: Inputs, options: Options, backend: str) -> Losses | None:
    anchor, kind = inputs.anchor, loss.kind
    if kind is Kind.JOINT or not isinstance(anchor, Tensor):
        return None
    # On the CPU, probabilities are checked for negative values first.
    if options.from_logits is not True and anchor.is_cpu:
        return None
    name = backends.choose_compiled(backend, loss.name, anchor)
    if name is None:
        return None
    forward = backends.kernels(name).forward(kind, inputs, options, torch.is_grad_enabled())
    if forward is None:
        return None
    if options.update:
        general.mark_updated(inputs)
    return autograd.attach(kind, inputs, options, name, 1, forward)
