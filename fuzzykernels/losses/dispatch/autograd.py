"""Puts losses that the kernels have computed into autograd's graph."""

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

from fuzzykernels.backends.interface import Backward, Call, Gradients, GradOutputs

if TYPE_CHECKING:
    from fuzzykernels.losses.dispatch.declaration import Loss

# The fields of a call that can get a gradient, in the order of `Gradients`.
VIEWS = ("anchor", "positive", "negative")


def refuse_second_derivative() -> None:
    """Autograd cannot see into a kernel, so a gradient's gradient would be silently wrong."""
    if torch.is_grad_enabled():
        raise RuntimeError(
            "the fused kernels have no second derivative; "
            'pass backend="reference" to use create_graph=True'
        )


def refuse_batched(grad_outputs: GradOutputs) -> None:
    """A batch of gradients has no memory of its own for a kernel to read."""
    functorch = torch._C._functorch
    for given in grad_outputs:
        if given is not None and (
            functorch.is_legacy_batchedtensor(given) or functorch.is_batchedtensor(given)
        ):
            raise RuntimeError(
                "the fused kernels take one gradient at a time; "
                'pass backend="reference" to use is_grads_batched=True or vectorize=True'
            ) from None


def make_saveable(loss: "Loss", call: Call) -> None:
    """Copy the tensors that were made under inference mode, which autograd cannot save."""
    if torch.is_grad_enabled() and not torch.compiler.is_compiling():
        for field in loss.fields[: loss.saved]:
            if (tensor := getattr(call, field)) is not None and tensor.is_inference():
                setattr(call, field, tensor.clone())


def contiguous_rows(loss: "Loss", arguments: Sequence[Any]) -> list[Any]:
    """A loss's arguments, with those that kernels take as contiguous made so again."""
    return [
        value.contiguous() if each.role in ("rows", "classes") and value is not None else value
        for each, value in zip(loss.arguments, arguments, strict=False)
    ]


def layouts(tensors: Sequence[Tensor | None]) -> list[Any]:
    """What the kernels take on trust about saved tensors."""
    return [None if t is None else (t.shape, t.dtype, t.get_device()) for t in tensors]


def unchanged(ctx: Any) -> tuple[Any, ...]:
    """The saved tensors, unless a hook or an assignment to ``.data`` has changed one."""
    tensors = ctx.saved_tensors
    if (now := layouts(tensors)) != ctx.layouts:
        had, has = next(pair for pair in zip(ctx.layouts, now, strict=True) if pair[0] != pair[1])
        raise RuntimeError(
            f"a tensor of the loss had the shape, type and device {had} but has {has} in "
            "backward(); leave its .data alone, and let saved_tensors_hooks return what they got"
        )
    return tensors


def gradients_of(
    loss: "Loss",
    arguments: Sequence[Any],
    backend: str,
    saved: Any,
    intermediate: Tensor | None,
    grad_outputs: GradOutputs,
    needed: Sequence[bool],
    precomputed: Gradients | None,
    scale: int,
) -> Gradients:
    """The backward pass. A hook or a compiler may have given what was saved other strides."""
    call = loss.call(contiguous_rows(loss, arguments))
    intermediate = None if intermediate is None else intermediate.contiguous()
    # A negation can be pending, and kernels read memory.
    grad_outputs = tuple([None if each is None else each.resolve_neg() for each in grad_outputs])
    gradients = precomputed or loss.empty_gradients(call, saved, grad_outputs, needed)
    given = Backward(saved, intermediate, grad_outputs, gradients, precomputed is not None, scale)
    loss.backward(call, backend, given)
    return gradients


class _FusedLoss(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, made: tuple[Any, ...], *views: Tensor | None) -> Any:
        loss, arguments, known, backend, scale, (losses, saved, intermediate, ctx.gradients) = made
        tensors = arguments[: loss.saved]
        ctx.save_for_backward(*tensors, intermediate)
        ctx.set_materialize_grads(False)
        ctx.layouts = (known or layouts(tensors)) + layouts([intermediate])
        ctx.made = loss, arguments[loss.tensors :], backend, scale, saved
        return losses

    @staticmethod
    def backward(ctx: Any, *grad_outputs: Tensor | None) -> Any:
        refuse_second_derivative()
        # Handed over for good, so that autograd need not copy them. A second call finds an empty
        # tuple, and computes them anew.
        gradients = ctx.gradients
        ctx.gradients = gradients and ()
        if grad_outputs[0] is None and all(each is None for each in grad_outputs):
            return None, None, None, None
        # On the host, precomputed gradients are scaled. On a GPU, a kernel sees if they are right.
        find = _scaled if gradients is not None and ctx.made[2] == "cpu" else _computed
        try:
            return None, *find(ctx, grad_outputs, gradients or None)
        except RuntimeError:
            refuse_batched(grad_outputs)
            raise


def _scaled(ctx: Any, grad_outputs: GradOutputs, precomputed: Gradients | None) -> Gradients:
    first, others = grad_outputs[0], grad_outputs[1:]
    if first is None or (others and (others[0] is not None or others[1] is not None)):
        return _computed(ctx, grad_outputs, precomputed)
    scale = first.item()
    # A product with 0 or infinity would turn infinities or zeros into NaN.
    if scale == 0 or not math.isfinite(scale):
        return _computed(ctx, grad_outputs, precomputed)
    gradients = precomputed or _computed(ctx, (torch.ones_like(first), *others), None)
    if scale != 1:
        torch._foreach_mul_([each for each in gradients if each is not None], scale)
    return gradients


def _computed(ctx: Any, grad_outputs: GradOutputs, precomputed: Gradients | None) -> Gradients:
    loss, constants, backend, scale, saved = ctx.made
    *tensors, intermediate = unchanged(ctx)
    arguments = *tensors, *[None] * (loss.tensors - loss.saved), *constants
    needed = ctx.needs_input_grad[1:]
    return gradients_of(
        loss, arguments, backend, saved, intermediate, grad_outputs, needed, precomputed, scale
    )


# Function.apply less its handling of torch.func, which never gets here and takes 3 µs.
attach = super(torch.autograd.Function, _FusedLoss).apply
