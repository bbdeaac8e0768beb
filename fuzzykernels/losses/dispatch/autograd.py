"""Puts losses that the kernels have computed into autograd's graph."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from fuzzykernels import backends
from fuzzykernels.backends.interface import Backward, Forward, Gradients, GradOutputs, Losses
from fuzzykernels.backends.kinds import Inputs, Kind, Options
from fuzzykernels.losses.dispatch import general

# The fields of Inputs that a backward pass reads: all but an ensemble's.
READ_BACKWARD = Inputs._fields[: Inputs._fields.index("index")]
_READ_BACKWARD = slice(len(READ_BACKWARD))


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


def resolved(grad_outputs: GradOutputs) -> GradOutputs:
    """The gradients, each with its values in its memory: a negation can be pending."""
    return tuple([None if given is None else given.resolve_neg() for given in grad_outputs])


def saveable(inputs: Inputs) -> Inputs:
    """The inputs, with copies of those made under inference mode, which autograd cannot save."""
    if torch.compiler.is_compiling() or not torch.is_grad_enabled():
        return inputs
    copies = {
        name: tensor.clone()
        for name, tensor in zip(READ_BACKWARD, inputs, strict=False)
        if tensor is not None and tensor.is_inference()
    }
    return inputs._replace(**copies) if copies else inputs


def contiguous_rows(inputs: Inputs) -> Inputs:
    """The inputs, with all but the first four contiguous again."""
    rest = [None if tensor is None else tensor.contiguous() for tensor in inputs[4:]]
    return Inputs(*inputs[:4], *rest)


def layouts(tensors: Sequence[Tensor | None]) -> list[Any]:
    """What the kernels take on trust about saved tensors."""
    return [None if t is None else (t.shape, t.dtype, t.get_device()) for t in tensors]


def check_unchanged(tensors: Sequence[Tensor | None], before: list[Any]) -> None:
    """Refuse saved tensors that a hook or an assignment to ``.data`` has changed."""
    if (now := layouts(tensors)) != before:
        had, has = next(pair for pair in zip(before, now, strict=True) if pair[0] != pair[1])
        raise RuntimeError(
            f"a tensor of the loss had the shape, type and device {had} but has {has} in "
            "backward(); leave its .data alone, and let saved_tensors_hooks return what they got"
        )


class _FusedLoss(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, call: tuple[Any, ...], *views: Tensor | None) -> Any:
        inputs, ctx.call, (losses, ctx.saved, intermediate, ctx.gradients, prepared) = call
        tensors = (*inputs[_READ_BACKWARD], intermediate)
        ctx.save_for_backward(*tensors)
        ctx.set_materialize_grads(False)
        ctx.prepared = prepared
        if prepared is None:
            ctx.layouts = layouts(tensors)
        return losses

    @staticmethod
    def backward(ctx: Any, *grad_outputs: Tensor | None) -> Any:
        refuse_second_derivative()
        # Handed over for good, so that autograd need not copy them. A second call finds an empty
        # tuple, and computes them anew.
        gradients = ctx.gradients
        ctx.gradients = gradients and ()
        if len(grad_outputs) == 1 and grad_outputs[0] is None:
            return None, None, None, None
        # On the host, precomputed gradients are scaled. On a GPU, a kernel sees if they are right.
        find = _scaled if gradients is not None and ctx.call[2] == "cpu" else _computed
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
    kind, options, backend, scale = ctx.call
    tensors, prepared = ctx.saved_tensors, ctx.prepared
    if prepared is None:
        check_unchanged(tensors, ctx.layouts)
    else:
        module: Any = backends.kernels(backend)
        if gradients := module.prepared_backward(prepared, tensors, grad_outputs, precomputed):
            return gradients
        check_unchanged(tensors, module.prepared_layouts(prepared))
    # A hook may return the same values with other strides.
    inputs = contiguous_rows(Inputs(*tensors[:-1]))
    intermediate = None if tensors[-1] is None else tensors[-1].contiguous()
    gradients = precomputed or general.empty_gradients(inputs.anchor, ctx.needs_input_grad[1:])
    call = Backward(
        ctx.saved, intermediate, resolved(grad_outputs), gradients, precomputed is not None, scale
    )
    general.backward(kind, inputs, options, backend, call)
    return gradients


# Function.apply less its handling of torch.func, which never gets here and takes 3 µs.
_apply = super(torch.autograd.Function, _FusedLoss).apply


def attach(
    kind: Kind, inputs: Inputs, options: Options, backend: str, scale: int, forward: Forward
) -> Losses:
    """A forward pass's losses, differentiable in the views."""
    if not torch.is_grad_enabled():
        return forward[0]
    return _apply((inputs, (kind, options, backend, scale), forward), *inputs[:3])
