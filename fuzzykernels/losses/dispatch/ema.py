"""The dispatcher's four ways for the moving average, whose results are tensors and not sums."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from fuzzykernels import backends
from fuzzykernels.backends.interface import GradOutputs
from fuzzykernels.backends.pool import contiguous_like
from fuzzykernels.losses.dispatch.autograd import refuse_batched, refuse_second_derivative, resolved
from fuzzykernels.losses.dispatch.tracing import is_traced, needs_operator

Step = int | Tensor
Check = Callable[[Tensor, Tensor, float, Step], tuple[float, Step]]
Equation = Callable[[Tensor, Tensor, float, Step], tuple[Tensor, Tensor]]

_FLOAT32 = (torch.float32, torch.float32)


def _matrix(tensor: Tensor) -> Tensor:
    """With a row for each count of ``step``."""
    return tensor.flatten(1) if tensor.dim() > 1 else tensor.reshape(-1, 1)


def _run(
    first: Tensor | None,
    second: Tensor | None,
    step: Step,
    momentum: float,
    backward: bool,
    backend: str,
    types: Sequence[torch.dtype | None],
) -> Any:
    """The two outputs in these types. No type means no need."""
    like = second if first is None else first
    if like is None:
        return None, None
    first_out = None if types[0] is None else contiguous_like(like, types[0])
    second_out = None if types[1] is None else contiguous_like(like, types[1])
    tensors: tuple[Tensor | None, ...] = first, second, first_out, second_out
    if like.dim() != 2:
        tensors = tuple(None if each is None else _matrix(each) for each in tensors)
    first, second, *outputs = tensors
    backends.kernels(backend).ema(first, second, momentum, step, backward, *outputs)
    return first_out, second_out


class _FusedAverage(torch.autograd.Function):
    """Puts computed results in the graph."""

    @staticmethod
    def forward(ctx: Any, call: tuple[Any, ...], ensemble: Tensor, values: Tensor) -> Any:
        results, ctx.step, ctx.momentum, ctx.backend, ctx.types = call
        ctx.set_materialize_grads(False)
        return results

    @staticmethod
    def backward(ctx: Any, *grad_outputs: Tensor | None) -> Any:
        refuse_second_derivative()
        return None, *_gradients(ctx, grad_outputs)


def _gradients(ctx: Any, grad_outputs: GradOutputs) -> Any:
    if ctx.backend != "triton" and all(ctx.needs_input_grad[1:]):
        kernels: Any = backends.kernels(ctx.backend)
        if gradients := kernels.ema_fast_path(*grad_outputs, ctx.momentum, ctx.step, ctx.types):
            return gradients
    refuse_batched(grad_outputs)
    needed = zip(ctx.types, ctx.needs_input_grad[1:], strict=True)
    types = [dtype if need else None for dtype, need in needed]
    first, second = resolved(grad_outputs)
    return _run(first, second, ctx.step, ctx.momentum, True, ctx.backend, types)


_apply = super(torch.autograd.Function, _FusedAverage).apply


@torch.library.custom_op("fuzzykernels::ema", mutates_args=())
def ema_operator(
    first: Tensor, second: Tensor, step: Tensor, momentum: float, backward: bool, backend: str
) -> tuple[Tensor, Tensor]:
    """(ensemble, values) to (ensemble, target), or their gradients back; all in float32."""
    return _run(first, second, step.contiguous(), momentum, backward, backend, _FLOAT32)


@ema_operator.register_fake
def _(first: Tensor, *rest: Any) -> tuple[Tensor, Tensor]:
    result = contiguous_like(first, torch.float32)
    return result, torch.empty_like(result)


def _save(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, Tensor]) -> None:
    _, _, step, ctx.momentum, _, ctx.backend = inputs
    ctx.save_for_backward(step)


def _differentiate(ctx: Any, of_ensemble: Tensor, of_target: Tensor) -> tuple[Tensor | None, ...]:
    refuse_second_derivative()
    refuse_batched((of_ensemble, of_target))
    (step,) = ctx.saved_tensors
    gradients = ema_operator(of_ensemble, of_target, step, ctx.momentum, True, ctx.backend)
    return *gradients, None, None, None, None


ema_operator.register_autograd(_differentiate, setup_context=_save)


def _fused(
    ensemble: Tensor, values: Tensor, momentum: float, step: Step, backend: str
) -> tuple[Tensor, Tensor]:
    if needs_operator(ensemble, values, step):
        steps = (
            torch.zeros(ensemble.shape[:1] or 1, dtype=torch.int64, device=ensemble.device) + step
        )
        return ema_operator(ensemble, values, steps, momentum, False, backend)
    results = _run(ensemble, values, step, momentum, False, backend, _FLOAT32)
    if not (ensemble.requires_grad or values.requires_grad):
        return results
    # Callers advance their counts in place, often before the backward pass.
    step = step.clone() if isinstance(step, Tensor) else step
    call = results, step, momentum, backend, (ensemble.dtype, values.dtype)
    return _apply(call, ensemble, values)


def _outermost_first(tensor: Tensor) -> list[int]:
    # dim_order serves symbolic strides too, but takes as long as a kernel on 2 MB.
    if is_traced():
        return list(tensor.dim_order())
    return sorted(range(tensor.dim()), key=tensor.stride, reverse=True)


def dispatch_ema(
    check: Check,
    equation: Equation,
    ensemble: Tensor,
    values: Tensor,
    momentum: float,
    step: Step,
    backend: str,
) -> tuple[Tensor, Tensor]:
    """The new ensemble and its corrected target, from unchecked arguments."""
    if not is_traced() and isinstance(ensemble, Tensor):
        name = backends.choose_compiled(backend, "ema_update", ensemble)
        kernels: Any = name and backends.kernels(name)
        if results := kernels and kernels.ema_fast_path(ensemble, values, momentum, step, None):
            if not (ensemble.requires_grad or values.requires_grad):
                return results
            call = results, step, momentum, name, (ensemble.dtype, values.dtype)
            return _apply(call, ensemble, values)
    momentum, step = check(ensemble, values, momentum, step)
    # An elementwise update has no limit on the number of classes.
    like = values if values.dtype == torch.float64 else ensemble
    backend = backends.as_asked(backend, backends.choose(backend, "ema_update", like, 0))
    if backend == "reference":
        return equation(ensemble, values, momentum, step)
    if ensemble.dim() < 4 or ensemble.is_contiguous() or isinstance(step, Tensor):
        return _fused(ensemble, values, momentum, step, backend)
    # Such as a convolution's channels-last weights, which keep their layout and need no copy.
    order = _outermost_first(ensemble)
    results = _fused(ensemble.permute(order), values.permute(order), momentum, step, backend)
    back = [order.index(axis) for axis in range(len(order))]
    return results[0].permute(back), results[1].permute(back)
