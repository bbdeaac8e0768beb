"""The one path through a loss: check its arguments, choose a backend, and run its steps."""

from operator import is_
from typing import Any

import torch
from torch import Tensor

from fuzzykernels import backends
from fuzzykernels.backends import distributed, gpu, native
from fuzzykernels.backends.distributed import GroupChoice
from fuzzykernels.backends.interface import Losses
from fuzzykernels.backends.reading import is_traced
from fuzzykernels.losses.dispatch import autograd, positions
from fuzzykernels.losses.dispatch.declaration import DECLARED, Loss

__all__ = ["DECLARED", "PASSED", "Loss", "dispatch"]

# Calls that the checks let through as they were: their backend, their tensors' layouts, and whether
# they get gradients and have positions. A call like one of them takes the fast path, since at the
# papers' sizes the checks would cost more than the kernels.
PASSED: dict[object, tuple[str, list[Any], bool, bool]] = {}
_MOST_PASSED = 4096


def _is_in_memory(value: object) -> bool:
    """False for a tensor whose memory does not simply hold its values."""
    is_ordinary = type(value) in (Tensor, torch.nn.Parameter)
    return not isinstance(value, Tensor) or (is_ordinary and not value.is_neg())


def dispatch(loss: Loss, arguments: tuple[Any, ...], group: GroupChoice, backend: str) -> Losses:
    """A loss's results from the values of its ``arguments``, differentiable in the views."""
    call, is_watched, with_grad = loss.call(*arguments), is_traced(), torch.is_grad_enabled()
    key = known = None
    if not (is_watched or backends.is_transformed()) and native.cpu_module:
        try:
            tensors, options = native.cpu_module.signature(arguments), arguments[loss.numbers :]
            known = PASSED.get(key := (loss, tensors, options, backend, with_grad, *gpu.FAILURES))
        except (RuntimeError, TypeError):  # a nested tensor has no shape, and a list no hash
            key = None
    for position, lowest, highest in loss.bounds:
        known = known if known and lowest <= arguments[position] <= highest else None
    first = arguments[0]
    if known:
        backend, layouts, with_grad, has_positions = known
        arguments = positions.arranged(loss, call, backend) if has_positions else arguments
    else:
        loss.check(call)
        autograd.make_saveable(loss, call)
        chosen, has_positions = (
            backends.choose(backend, call),
            call.planes and not call.is_upsampled,
        )
        backend = backends.as_asked(backend, chosen)
        given, arguments = arguments, loss.values_of(call)
        is_watched = is_watched or not all(map(_is_in_memory, arguments))
        is_repeatable = key and not is_watched and all(map(is_, given, arguments))
        arguments = positions.arranged(loss, call, chosen) if has_positions else arguments
        layouts = [] if is_watched else autograd.layouts(arguments[: loss.saved])
        with_grad = with_grad and any(each.requires_grad for each in arguments[: len(loss.views)])
        if is_repeatable:
            if len(PASSED) >= _MOST_PASSED:
                PASSED.clear()
            PASSED[key] = backend, layouts, with_grad, has_positions

    if group is not None:
        group = distributed.resolved(group, loss.trains(call, torch.is_grad_enabled()))
    elif (
        not loss.is_average and loss.trains(call, with_grad) and distributed.has_several_processes()
    ):
        raise distributed.no_choice(loss.name)

    if backend == "reference":
        loss.check_values(call)
        losses = loss.equation(call, group)
    elif is_watched:
        losses = loss.traced(call, backend, group)
    else:
        forward = loss.at_once(call, backend) if group is None else None
        forward = forward or (*loss.in_steps(call, backend, group), None)
        losses = forward[0]
        if with_grad:
            made = loss, arguments, backend, layouts, group, forward
            losses = autograd.attach(made, call.anchor, call.positive, call.negative)
    if has_positions and call.has_row_losses:
        return tuple([each.view(first.shape[0], *first.shape[2:]) for each in losses])
    return losses
