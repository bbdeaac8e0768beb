"""The one path through a loss: check its arguments, choose a backend, and run its steps."""

from operator import is_
from typing import Any

import torch
from torch import Tensor

from fuzzykernels import backends
from fuzzykernels.backends import distributed
from fuzzykernels.backends.distributed import GroupChoice
from fuzzykernels.backends.interface import Losses
from fuzzykernels.losses.dispatch import autograd, positions
from fuzzykernels.losses.dispatch.declaration import DECLARED, Loss

__all__ = ["DECLARED", "Loss", "dispatch"]

_ORDINARY = {Tensor, torch.nn.Parameter}
_MOST_SIGNATURES = 1024


def is_traced() -> bool:
    """Whether a compiler, tracer or dispatch mode needs to see every operation."""
    return (
        torch.compiler.is_compiling()
        or torch._C._len_torch_dispatch_stack() > 0
        or torch._C._is_tracing()
    )


def _is_in_memory(value: object) -> bool:
    """False for a tensor whose memory does not simply hold its values."""
    return not isinstance(value, Tensor) or (type(value) in _ORDINARY and not value.is_neg())


def _signature(loss: Loss, arguments: tuple[Any, ...]) -> object:
    """All that a loss's checks depend on, but for the bounds of its numbers."""
    facts = [
        (
            v.shape,
            v.dtype,
            v.device,
            v.requires_grad,
            v.is_contiguous(),
            v.is_neg(),
            v.is_inference(),
        )
        if type(v) in _ORDINARY
        else type(v)
        for v in arguments
    ]
    return *facts, arguments[loss.numbers :], torch.is_grad_enabled()


def _remembered(loss: Loss, arguments: tuple[Any, ...]) -> list[Any] | None:
    """The tensors' layouts, if a call like this one has passed the checks as it was.

    That is the fast path: at the papers' sizes, the checks would cost more than the kernels.
    """
    try:
        layouts = loss.passed.get(_signature(loss, arguments))
    except (RuntimeError, TypeError):  # a nested tensor has no shape, and a list no hash
        return None
    for position, lowest, highest in loss.bounds if layouts is not None else ():
        if not lowest <= arguments[position] <= highest:
            return None
    return layouts


def _remember(loss: Loss, arguments: tuple[Any, ...]) -> None:
    if len(loss.passed) >= _MOST_SIGNATURES:
        loss.passed.clear()
    loss.passed[_signature(loss, arguments)] = autograd.layouts(arguments[: loss.saved])


def dispatch(loss: Loss, arguments: tuple[Any, ...], group: GroupChoice, backend: str) -> Losses:
    """A loss's results from the values of its ``arguments``, differentiable in the views."""
    call, needs_operator = loss.call(arguments), is_traced()
    layouts = None if needs_operator else _remembered(loss, arguments)
    if layouts is None:
        loss.check(call)
        needs_operator = needs_operator or not all(map(_is_in_memory, loss.values_of(call)))
        autograd.make_saveable(loss, call)
        if not needs_operator and all(map(is_, loss.values_of(call), arguments)):
            _remember(loss, arguments)

    if group is not None:
        group = distributed.resolved(group, loss.trains(call))
    elif loss.needs_group(call):
        distributed.require_choice(loss.name)
    chosen = backends.choose(backend, call)
    backend, shape = backends.as_asked(backend, chosen), None
    if call.class_dim == 1 and not call.radius:
        shape, layouts = call.anchor.shape, None
        positions.arrange(loss, call, chosen)

    if backend == "reference":
        loss.check_values(call)
        losses = loss.equation(call, group)
    elif needs_operator:
        losses = loss.traced(call, backend, group)
    else:
        forward = loss.at_once(call, backend) if group is None else None
        forward = forward or (*loss.in_steps(call, backend, group), None)
        losses = forward[0]
        if torch.is_grad_enabled():
            arguments = loss.values_of(call) if layouts is None else arguments
            made = loss, arguments, layouts, backend, distributed.size(group), forward
            losses = autograd.attach(made, call.anchor, call.positive, call.negative)
    if shape is not None and call.has_row_losses:
        return (losses[0].view(shape[0], *shape[2:]),)
    return losses
