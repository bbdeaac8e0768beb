"""The exponential moving average of temporal ensembling, for callers who keep their own state."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from fuzzykernels import backends
from fuzzykernels.backends import reference
from fuzzykernels.backends.distributed import Group
from fuzzykernels.backends.interface import Call, Forward, Gradients, Losses
from fuzzykernels.backends.pool import contiguous_like
from fuzzykernels.backends.reading import is_free_to_read, is_traced
from fuzzykernels.losses.dispatch import Loss, checks, dispatch
from fuzzykernels.losses.dispatch.arguments import MOMENTUM, Argument
from fuzzykernels.losses.dispatch.declaration import Passed, Results

_FLOAT32 = torch.float32, torch.float32


def bias(momentum: float, step: Tensor, dtype: torch.dtype) -> Tensor:
    """1 − α^t, without cancellation when α is near 1."""
    log_momentum = math.log(momentum) if momentum > 0 else -math.inf
    return -torch.expm1(step.to(reference.widest_type(step)) * log_momentum).to(dtype)


def _corrected(ensemble: Tensor, momentum: float, step: Tensor) -> Tensor:
    if is_free_to_read(step) and (lowest := int(step.min())) < 1:
        raise ValueError(f"step holds {lowest}; steps count from 1")
    divisor = bias(momentum, step, ensemble.dtype).masked_fill(step < 1, math.nan)
    return ensemble / divisor.view((-1, *[1] * (ensemble.dim() - 1)) if ensemble.dim() else ())


def _equation(call: Call, group: Group) -> Losses:
    old, new, step = reference.widened(call.anchor), call.positive, call.step
    ensemble = torch.add(call.momentum * old, new, alpha=1 - call.momentum)
    step = step if isinstance(step, Tensor) else torch.full((1,), step, device=old.device)
    return ensemble, _corrected(ensemble, call.momentum, step)


def _check_step(name: str, step: Any, call: Call, first: str) -> int | Tensor:
    if not isinstance(step, Tensor):
        return checks.count(name, step, 1)
    rows = call.anchor.shape[:1] or (1,)
    checks.tensor(name, step, checks.INTEGERS, call.anchor, first)
    step = checks.shaped(name, step if step.dim() else step.expand(rows), rows, call.anchor, first)
    # A copy, since callers advance their counts in place, often before the backward pass.
    return step.to(torch.int64, memory_format=torch.contiguous_format, copy=True)


def _matrix(tensor: Tensor | None) -> Tensor | None:
    """With a row for each count of ``step``."""
    if tensor is None:
        return None
    return tensor.flatten(1) if tensor.dim() > 1 else tensor.reshape(-1, 1)


class _Average(Loss):
    """Its results are tensors and not sums. Its backward pass needs only its inputs' types."""

    outputs, saved_roles = 2, ()

    def check(self, call: Call) -> None:
        checks.tensor("ensemble", call.anchor, checks.FLOATS)
        if checks.alike("values", call.positive, call.anchor, "ensemble").dtype == torch.float64:
            call.anchor = call.anchor.double()
        self.check_others(call)

    def at_once(self, call: Call, backend: str) -> Forward:
        old, new = call.anchor, call.positive
        x, y = (old, new) if old.dim() == 2 else map(_matrix, (old, new))
        results = backends.kernels(backend).ema(
            old, x, y, call.momentum, call.step, False, _FLOAT32
        )
        return results, (old.dtype, new.dtype), None, None

    def in_steps(self, call: Call, backend: str, group: Group) -> Results:
        call.step = call.step.contiguous()
        return self.at_once(call, backend)[0], call.anchor.new_empty(0), None

    def empty_results(self, call: Call, backend: str) -> Results:
        first = contiguous_like(call.anchor, torch.float32)
        return (first, torch.empty_like(first)), call.anchor.new_empty(0), None

    def traced(self, call: Call, backend: str, group: Group) -> Losses:
        rows = torch.zeros(call.anchor.shape[:1] or 1, dtype=torch.int64, device=call.anchor.device)
        return super().traced(call.replace(step=rows + call.step), backend, group)

    def gradients(self, arguments: Sequence[Any], backend: str, passed: Passed) -> Gradients:
        (_, _, step, momentum, *_), (saved, _, given, needed, _, _) = arguments, passed
        like: Any = given[1] if given[0] is None else given[0]
        x, y = given if like.dim() == 2 else map(_matrix, given)
        types = saved if type(saved) is tuple else _FLOAT32
        wanted = types[0] if needed[0] else None, types[1] if needed[1] else None
        step = step if type(step) is int else step.contiguous()
        return *backends.kernels(backend).ema(like, x, y, momentum, step, True, wanted), None

    def empty_gradient(self, view: int, arguments: Sequence[Any], upstream: list[Tensor]) -> Tensor:
        return contiguous_like(upstream[0])


_VIEWS = Argument("ensemble", "view", field="anchor"), Argument("values", "view", field="positive")
_STEP = Argument("step", "number", _check_step, bounds=(1, 2**63 - 1))
_LOSS = _Average("ema_update", "ema", (*_VIEWS, _STEP, MOMENTUM), _equation)


def _outermost_first(tensor: Tensor) -> list[int]:
    # dim_order serves symbolic strides too, but takes as long as a kernel on 2 MB.
    if is_traced():
        return list(tensor.dim_order())
    return sorted(range(tensor.dim()), key=tensor.stride, reverse=True)


def _in_its_layout(call: Call, backend: str) -> Losses:
    """The kernels write contiguous results, so the axes are put in the order of memory."""
    _LOSS.check(call)
    order, momentum, step = _outermost_first(call.anchor), call.momentum, call.step
    # Kernels count steps along the outermost axis.
    is_apart = isinstance(step, Tensor) and order[0] != 0
    views = call.anchor.permute(order), call.positive.permute(order)
    results = dispatch(_LOSS, (*views, 1 if is_apart else step, momentum), None, backend)
    ensemble, target = (each.permute([*map(order.index, range(len(order)))]) for each in results)
    return ensemble, _corrected(ensemble, momentum, step) if is_apart else target


def ema_update(
    ensemble: Tensor,
    values: Tensor,
    *,
    momentum: float = 0.6,
    step: int | Tensor = 1,
    backend: str = "auto",
) -> tuple[Tensor, Tensor]:
    """Return Z′ = αZ + (1 − α)z and the target Z′ / (1 − α^step).

    Out of place and differentiable. Both results are float32, or float64 if an input is, and are
    laid out as ``ensemble`` is. For a teacher's weights, use
    ``torch.optim.swa_utils.AveragedModel``, which updates all at once.

    Args:
        ensemble: The uncorrected Z, which starts at zero. Any shape; its first axis is its rows.
        values: The new predictions z, of the same shape.
        momentum: α, with 0 ≤ α < 1.
        step: How many updates Z′ holds, from 1: an int, or an integer tensor with one a row.
        backend: "auto", or a name from ``available_backends``.

    >>> ema_update(torch.zeros(1, 2), torch.tensor([[0.9, 0.1]]))
    (tensor([[0.3600, 0.0400]]), tensor([[0.9000, 0.1000]]))
    """
    arguments = ensemble, values, step, momentum
    if isinstance(ensemble, Tensor) and ensemble.dim() > 1 and not ensemble.is_contiguous():
        results = _in_its_layout(_LOSS.call(*arguments), backend)
    else:
        results = dispatch(_LOSS, arguments, None, backend)
    return results[0], results[1]
