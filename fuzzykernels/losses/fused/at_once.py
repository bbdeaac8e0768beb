"""The commonest CPU call, float32 logits that need gradients, with its gradients found at once.

A backward pass would repeat most of the forward pass. So one compiled call gives the loss and the
gradients of its total, and backward only scales them. That call also recognises its own arguments,
since at the papers' sizes checking them in Python would cost more than the kernel. For anything
but plainly right arguments these functions return None, and the loss goes the general way.
"""

import math
from collections.abc import Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor

from fuzzykernels.backends import is_transformed, native
from fuzzykernels.backends.distributed import Group
from fuzzykernels.backends.interface import Gradients, Pair, Terms
from fuzzykernels.losses.fused import ema, is_traced, pair, refuse_second_derivative, temporal

# What a loss reads: a bit for each of anchor, positive, negative and labels.
INVERSE, INFORMATION, OVERCLUSTERING, CLASSIFICATION = 0b0101, 0b0011, 0b0111, 0b1011

_ANY_RESULT = pair.Request("terms", "mean", "cpu", None)
_ONE = torch.ones((), dtype=torch.float32, device="cpu")


def _may_serve(backend: str, group: Group) -> bool:
    return (
        not is_traced()
        and group is None
        and backend in ("auto", "cpu")
        and native.CPU_PROBLEM is None
        and not is_transformed()
    )


class _Ready(torch.autograd.Function):
    """Puts computed losses in the graph. ``inputs`` are those that ``general`` takes."""

    @staticmethod
    def forward(ctx: Any, results: tuple[Any, ...], general: Any, *inputs: Tensor | None) -> Any:
        losses, ctx.gradients, ctx.saved = results
        ctx.general = general
        ctx.save_for_backward(*inputs)
        ctx.set_materialize_grads(False)
        return losses

    @staticmethod
    def backward(ctx: Any, total: Tensor | None, *parts: Tensor | None) -> Any:
        refuse_second_derivative()
        # Handed over for good, so that autograd need not copy them. A second call computes anew.
        gradients, ctx.gradients = ctx.gradients, None
        supervised, unsupervised = parts or (None, None)
        is_total_alone = supervised is None and unsupervised is None
        scale = total.item() if is_total_alone and total is not None else 0
        if scale == 0 or not math.isfinite(scale):  # a product would turn zeros into NaN
            del gradients
            gradients = _anew(ctx, (total, supervised, unsupervised))
        else:
            gradients = gradients or _anew(ctx, (_ONE, None, None))
            if scale != 1:
                torch._foreach_mul_([each for each in gradients if each is not None], scale)
        return None, None, *gradients, None, None


def _anew(ctx: Any, upstream: Terms) -> Gradients:
    saved = torch.frombuffer(ctx.saved, dtype=torch.float32)
    return ctx.general(ctx.saved_tensors, saved, upstream, ctx.needs_input_grad[2:])


def _of_pair(inputs: Any, saved: Tensor, upstream: Terms, needed: Sequence[bool]) -> Gradients:
    return pair.gradients_of(Pair._make((*inputs, True)), _ANY_RESULT, saved, upstream, needed)


def _of_temporal(
    are_differences: bool, inputs: Any, saved: Tensor, upstream: Terms, _: Sequence[bool]
) -> Gradients:
    logits, labels, compared = inputs
    return (
        temporal.gradient_of(logits, labels, compared, saved, upstream, are_differences, "cpu", 1),
    )


_of_targets, _of_ensemble = partial(_of_temporal, False), partial(_of_temporal, True)


def of_pair(
    takes: int,
    inputs: tuple[Any, ...],
    weights: tuple[Any, ...],
    reduction: str,
    group: Group,
    backend: str,
) -> Sequence[Tensor] | None:
    """One loss, or three terms. ``inputs`` and ``weights`` are laid out as Pair and Weights are."""
    if not (
        _may_serve(backend, group) and torch.is_grad_enabled() and reduction in ("mean", "sum")
    ):
        return None
    terms = 3 if takes in (OVERCLUSTERING, CLASSIFICATION) else 1
    results = native.cpu_module.pair_at_once(takes, inputs, weights, reduction == "mean", terms)
    return results and _Ready.apply(results, _of_pair, *inputs)


def against_targets(
    logits: Tensor, labels: Tensor, targets: Tensor, weight: Any, group: Group, backend: str
) -> Sequence[Tensor] | None:
    """The three terms of temporal ensembling."""
    if not (_may_serve(backend, group) and torch.is_grad_enabled()):
        return None
    results = native.cpu_module.temporal_at_once(logits, labels, targets, None, weight, False)
    return results and _Ready.apply(results[:3], _of_targets, logits, labels, targets)


def against_ensemble(
    logits: Tensor,
    labels: Tensor,
    memory: tuple[Any, ...],
    weight: Any,
    update: bool,
    group: Group,
    backend: str,
) -> Sequence[Tensor] | None:
    """The three terms against the targets in ``memory``, which is laid out as Memory is."""
    if not (_may_serve(backend, group) and torch.is_grad_enabled()):
        return None
    results = native.cpu_module.temporal_at_once(logits, labels, None, memory, weight, update)
    if results is None:
        return None
    if update:
        temporal.mark_changed(memory)
    return _Ready.apply(results[:3], _of_ensemble, logits, labels, results[3])


class _Averaged(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, call: tuple[Any, ...], *inputs: Tensor) -> Any:
        results, ctx.momentum, ctx.step = call
        ctx.set_materialize_grads(False)
        return results

    @staticmethod
    def backward(ctx: Any, *upstream: Tensor | None) -> Any:
        refuse_second_derivative()
        gradients = native.cpu_module.ema_at_once(*upstream, ctx.momentum, ctx.step, True)
        return None, *(gradients or ema.gradients_of(upstream, ctx.step, ctx.momentum, "cpu"))


def averaged(
    ensemble: Tensor, values: Tensor, momentum: float, step: Any, backend: str
) -> tuple[Tensor, Tensor] | None:
    """``ema_update``. Its gradients need a pass of their own, but its checks are saved too."""
    if not _may_serve(backend, None):
        return None
    results = native.cpu_module.ema_at_once(ensemble, values, momentum, step, False)
    if results and (ensemble.requires_grad or values.requires_grad):
        return _Averaged.apply((results, momentum, step), ensemble, values)
    return results
