"""Inverse cross-entropy and its gradients from one pass over the rows, on the CPU.

The backward pass would repeat nearly all of the forward pass, and the gradient of a row needs no
other row. So the gradients are computed at once, and scaled when the upstream gradient is known.
"""

import math
from typing import Any

import torch
from torch import Tensor

from fuzzykernels.backends import native
from fuzzykernels.losses.fused import contiguous_like, needs_operator, refuse_second_derivative


def _run(ctx: Any, p: Tensor, q: Tensor, mask: Tensor | None, scale: float) -> tuple[Any, ...]:
    needed = ctx.needs_input_grad
    loss = p.new_empty(())
    by_p = contiguous_like(p) if needed[0] else None
    by_q = contiguous_like(p) if needed[1] else None
    pair = p, None, q, None, mask, True
    native.cpu_module.inverse_in_one_pass(pair, ctx.average, scale, loss, by_p, by_q)
    return loss, (by_p, by_q, None, None)


class OnePass(torch.autograd.Function):
    """``apply(p, q, mask, average)`` on logits, where ``can_serve`` allows it."""

    @staticmethod
    def forward(ctx: Any, p: Tensor, q: Tensor, mask: Tensor | None, average: bool) -> Tensor:
        ctx.average = average
        ctx.save_for_backward(p, q, mask)
        loss, ctx.gradients = _run(ctx, p, q, mask, 1.0)
        return loss

    @staticmethod
    def backward(ctx: Any, upstream: Tensor) -> Any:
        refuse_second_derivative()
        p, q, mask = ctx.saved_tensors
        # Handed over for good, so that autograd need not copy them. A second call computes anew.
        gradients, ctx.gradients, scale = ctx.gradients, None, upstream.item()
        if scale == 0 or not math.isfinite(scale):  # a product would turn zeros into NaN
            return _run(ctx, p, q, mask, scale)[1]
        gradients = gradients or _run(ctx, p, q, mask, 1.0)[1]
        if scale != 1:
            torch._foreach_mul_([each for each in gradients if each is not None], scale)
        return gradients


def can_serve(p: Tensor, q: Tensor, mask: Tensor | None) -> bool:
    """Whether gradients are wanted, in a type that loses nothing by being scaled afterwards."""
    return (
        p.dtype is torch.float32
        and (p.requires_grad or q.requires_grad)
        and torch.is_grad_enabled()
        and not needs_operator(p, q, mask)
    )
