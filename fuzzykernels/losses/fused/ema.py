"""The moving average with its bias correction, as one differentiable operation on matrices."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from fuzzykernels import backends
from fuzzykernels.losses.fused import (
    contiguous_like,
    needs_operator,
    plain,
    refuse_second_derivative,
)

_RESULT_TYPES = (torch.float32, torch.float32)


def _run(
    first: Tensor | None,
    second: Tensor | None,
    step: int | Tensor,
    momentum: float,
    backward: bool,
    backend: str,
    types: Sequence[torch.dtype | None],
) -> tuple[Tensor | None, Tensor | None]:
    like = second if first is None else first
    if like is None:
        return None, None
    first_out = None if types[0] is None else contiguous_like(like, types[0])
    second_out = None if types[1] is None else contiguous_like(like, types[1])
    backends.kernels(backend).ema(first, second, momentum, step, backward, first_out, second_out)
    return first_out, second_out


def gradients_of(
    upstream: Sequence[Tensor | None],
    step: int | Tensor,
    momentum: float,
    backend: str,
    types: Sequence[torch.dtype | None] = _RESULT_TYPES,
) -> tuple[Tensor | None, Tensor | None]:
    """Of the ensemble and the values, from those of the two results. No type means no need."""
    return _run(plain(upstream[0]), plain(upstream[1]), step, momentum, True, backend, types)


class _Eager(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any,
        ensemble: Tensor,
        values: Tensor,
        step: int | Tensor,
        momentum: float,
        backend: str,
    ) -> Any:
        # Callers advance their counts in place, often before the backward pass.
        step_now = step.clone() if isinstance(step, Tensor) and any(ctx.needs_input_grad) else step
        ctx.options = step_now, momentum, backend, (ensemble.dtype, values.dtype)
        ctx.set_materialize_grads(False)
        return _run(ensemble, values, step, momentum, False, backend, _RESULT_TYPES)

    @staticmethod
    def backward(ctx: Any, *upstream: Tensor | None) -> Any:
        refuse_second_derivative()
        step, momentum, backend, types = ctx.options
        needed = ctx.needs_input_grad
        types = types[0] if needed[0] else None, types[1] if needed[1] else None
        return *gradients_of(upstream, step, momentum, backend, types), None, None, None


@torch.library.custom_op("fuzzykernels::ema", mutates_args=())
def ema_operator(
    first: Tensor, second: Tensor, step: Tensor, momentum: float, backward: bool, backend: str
) -> tuple[Tensor, Tensor]:
    """(ensemble, values) to (ensemble, target), or their gradients back; all in float32."""
    results: Any = _run(
        first, second, step.contiguous(), momentum, backward, backend, _RESULT_TYPES
    )
    return results


@ema_operator.register_fake
def _(first: Tensor, *rest: Any) -> tuple[Tensor, Tensor]:
    result = contiguous_like(first, torch.float32)
    return result, torch.empty_like(result)


def _save(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, Tensor]) -> None:
    _, _, step, ctx.momentum, _, ctx.backend = inputs
    ctx.save_for_backward(step)


def _differentiate(ctx: Any, of_ensemble: Tensor, of_target: Tensor) -> tuple[Tensor | None, ...]:
    refuse_second_derivative()
    (step,) = ctx.saved_tensors
    gradients = ema_operator(of_ensemble, of_target, step, ctx.momentum, True, ctx.backend)
    return *gradients, None, None, None, None


ema_operator.register_autograd(_differentiate, setup_context=_save)


def fused_ema(
    ensemble: Tensor, values: Tensor, momentum: float, step: int | Tensor, backend: str
) -> tuple[Tensor, Tensor]:
    """The new ensemble and its corrected target."""
    if not needs_operator(ensemble, values, step):
        return _Eager.apply(ensemble, values, step, momentum, backend)
    steps = torch.zeros(ensemble.shape[0], dtype=torch.int64, device=ensemble.device) + step
    return ema_operator(ensemble, values, steps, momentum, False, backend)
