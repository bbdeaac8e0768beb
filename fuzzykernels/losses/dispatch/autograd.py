"""Puts losses that the kernels have computed into autograd's graph."""

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

from fuzzykernels.backends import distributed
from fuzzykernels.backends.interface import Call, Gradients, GradOutputs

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


def layouts(tensors: Sequence[Tensor | None]) -> list[Any]:
    """What the kernels take on trust about saved tensors."""
    return [None if t is None else (t.shape, t.dtype, t.get_device()) for t in tensors]


def unchanged(tensors: tuple[Any, ...], before: list[Any]) -> tuple[Any, ...]:
    """The saved tensors, unless a hook or an assignment to ``.data`` has changed one."""
    if (now := layouts(tensors)) != before:
        had, has = next(pair for pair in zip(before, now, strict=True) if pair[0] != pair[1])
        raise RuntimeError(
            f"a tensor of the loss had the shape, type and device {had} but has {has} in "
            "backward(); leave its .data alone, and let saved_tensors_hooks return what they got"
        )
    return tensors


class _FusedLoss(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, made: tuple[Any, ...], *views: Tensor | None) -> Any:
        loss, arguments, backend, known, group, (losses, saved, intermediate, ctx.gradients) = made
        if intermediate is not None:
            ctx.save_for_backward(*arguments[: loss.saved], intermediate)
            known = known + layouts([intermediate])
        elif loss.saved:
            ctx.save_for_backward(*arguments[: loss.saved])
        ctx.set_materialize_grads(False)
        ctx.made = backend, loss, arguments[loss.tensors :], known, group, saved
        return losses

    @staticmethod
    def backward(ctx: Any, first: Any, *others: Tensor | None) -> Any:
        refuse_second_derivative()
        # Handed over for good, so that autograd need not copy them. A second call finds an empty
        # tuple, and computes them anew.
        if gradients := ctx.gradients:
            ctx.gradients = ()
        try:
            # The host scales precomputed gradients. On a GPU, a kernel sees if they are right.
            is_scaled = gradients is not None and first is not None and ctx.made[0] == "cpu"
            if is_scaled and (not others or (others[0] is None and others[1] is None)):
                scale = first.item()
                if scale == 1 and gradients:
                    return None, *gradients
                # A product with 0 or infinity would turn infinities or zeros into NaN.
                if scale != 0 and math.isfinite(scale):
                    gradients = gradients or _computed(ctx, (torch.ones_like(first), *others), None)
                    torch._foreach_mul_([each for each in gradients if each is not None], scale)
                    return None, *gradients
            return None, *_computed(ctx, (first, *others), gradients or None)
        except RuntimeError:
            refuse_batched((first, *others))
            raise


def _computed(ctx: Any, grad_outputs: GradOutputs, precomputed: Gradients | None) -> Gradients:
    backend, loss, constants, known, group, saved = ctx.made
    if grad_outputs[0] is None and all(each is None for each in grad_outputs):
        return None, None, None
    for each in grad_outputs:
        if each is not None and each.is_neg():  # A negation is pending, and kernels read memory.
            grad_outputs = tuple(g if g is None else g.resolve_neg() for g in grad_outputs)
    tensors = unchanged(ctx.saved_tensors, known) if known else ()
    intermediate = tensors[-1] if len(tensors) > loss.saved else None
    arguments = tensors[: loss.saved] + (None,) * (loss.tensors - loss.saved) + constants
    scale = 1 if group is None else distributed.size(group)
    passed = saved, intermediate, grad_outputs, ctx.needs_input_grad[1:], precomputed, scale
    return loss.gradients(arguments, backend, passed)


# Function.apply less its handling of torch.func, which never gets here and takes 3 µs.
attach = super(torch.autograd.Function, _FusedLoss).apply
