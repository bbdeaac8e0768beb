"""Temporal ensembling against given targets or an ensemble's own, as one operation."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from fuzzykernels import backends
from fuzzykernels.backends import distributed
from fuzzykernels.backends.distributed import Group
from fuzzykernels.backends.interface import SAVED_HEADER, Memory, Weight, Weights
from fuzzykernels.losses.fused import (
    as_tensor,
    contiguous_like,
    needs_operator,
    plain,
    refuse_second_derivative,
    scalars,
)

# The labels, the targets or an ensemble's memory, the weight, whether to update, backend, group.
_Call = tuple[Tensor, Tensor | Memory, Weight, bool, str, Group]


def mark_changed(memory: tuple[Any, ...]) -> None:
    """Tell autograd that a kernel has written to a memory's averages and counts."""
    torch.autograd.graph.increment_version(memory[:2])


def updating(logits: Tensor, labels: Tensor, memory: Memory) -> Tensor:
    """The samples that a batch updates. Where labels go unchecked, a bad one's row has none."""
    return memory.samples.masked_fill(labels >= logits.shape[1], -1)


def _forward(logits: Tensor, call: _Call) -> tuple[tuple[Tensor, ...], Tensor, Tensor]:
    """The three terms, ``saved``, and the targets, or the differences from an ensemble's."""
    labels, source, weight, update, backend, group = call
    kernels = backends.kernels(backend)
    if isinstance(source, Memory):
        # The update overwrites the targets, so the gradient needs its own record of them.
        memory, compared = source, contiguous_like(logits, torch.float32)
    else:
        memory, compared = None, source
    terms, weights = scalars(logits), Weights(1.0, weight)
    if group is None:
        saved = kernels.temporal_losses(logits, labels, compared, memory, update, weights, terms)
        if update and memory is not None:
            mark_changed(memory)
        return terms, saved, compared
    tallies = kernels.temporal_sums(logits, labels, compared, memory)
    tallies, _ = distributed.sum_parts(tallies, None, group)
    if update and memory is not None:
        _update(logits, memory._replace(samples=updating(logits, labels, memory)), backend, group)
    return terms, kernels.finish(tallies, None, weights, True, terms), compared


def gradient_of(
    logits: Tensor,
    labels: Tensor,
    compared: Tensor,
    saved: Tensor,
    upstream: Sequence[Tensor | None],
    are_differences: bool,
    backend: str,
    scale: int,
) -> Tensor:
    gradient = contiguous_like(logits)
    backends.kernels(backend).temporal_gradient(
        logits,
        labels,
        compared,
        are_differences,
        saved,
        tuple(map(plain, upstream)),
        scale,
        gradient,
    )
    return gradient


class _Eager(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, logits: Tensor, call: _Call) -> Any:
        labels, source, _, _, backend, group = call
        terms, saved, compared = _forward(logits, call)
        ctx.save_for_backward(logits, labels, compared)
        ctx.set_materialize_grads(False)
        ctx.call = saved, compared is not source, backend, distributed.size(group)
        return terms

    @staticmethod
    def backward(ctx: Any, *upstream: Tensor | None) -> Any:
        refuse_second_derivative()
        logits, labels, compared = ctx.saved_tensors
        saved, are_differences, backend, scale = ctx.call
        result = gradient_of(
            logits, labels, compared, saved, upstream, are_differences, backend, scale
        )
        return result, None


@torch.library.custom_op("fuzzykernels::temporal", mutates_args=())
def temporal_operator(
    logits: Tensor,
    labels: Tensor,
    targets: Tensor,
    counts: Tensor | None,
    samples: Tensor | None,
    weight: Tensor,
    of_logits: bool,
    backend: str,
    group: str | None,
) -> list[Tensor]:
    """The three terms and ``saved``. With ``counts``, ``targets`` is an ensemble's averages,
    and the differences from them follow."""
    source: Tensor | Memory = targets
    if counts is not None and samples is not None:
        source = Memory(
            targets.contiguous(), counts.contiguous(), samples.contiguous(), 0.0, of_logits
        )
    call = labels.contiguous(), source, weight, False, backend, distributed.named(group)
    terms, saved, compared = _forward(logits, call)
    return [*terms, saved] if counts is None else [*terms, saved, compared]


@temporal_operator.register_fake
def _(logits: Tensor, labels: Tensor, targets: Tensor, counts: Any, *rest: Any) -> list[Tensor]:
    shapes = [(), (), (), (SAVED_HEADER,)] + ([] if counts is None else [tuple(logits.shape)])
    return [logits.new_empty(shape, dtype=torch.float32) for shape in shapes]


@torch.library.custom_op("fuzzykernels::temporal_backward", mutates_args=())
def _backward_operator(
    logits: Tensor,
    labels: Tensor,
    compared: Tensor,
    saved: Tensor,
    upstream: list[Tensor],
    are_differences: bool,
    backend: str,
    scale: int,
) -> Tensor:
    labels = labels.contiguous()
    return gradient_of(logits, labels, compared, saved, upstream, are_differences, backend, scale)


@_backward_operator.register_fake
def _(logits: Tensor, *rest: Any) -> Tensor:
    return contiguous_like(logits)


def _save(ctx: Any, inputs: tuple[Any, ...], output: list[Tensor]) -> None:
    logits, labels, targets, counts, *_, backend, group = inputs
    ctx.save_for_backward(logits, labels, targets if counts is None else output[4], output[3])
    ctx.mark_non_differentiable(*output[3:])
    ctx.options = counts is not None, backend, distributed.size(distributed.named(group))


def _differentiate(ctx: Any, upstream: list[Tensor]) -> tuple[Tensor | None, ...]:
    refuse_second_derivative()
    return _backward_operator(*ctx.saved_tensors, upstream[:3], *ctx.options), *[None] * 8


temporal_operator.register_autograd(_differentiate, setup_context=_save)


def _update(logits: Tensor, memory: Memory, backend: str, group: Group) -> None:
    if group is not None:
        logits, samples = distributed.gather_rows(logits, memory.samples, group)
        memory = memory._replace(samples=samples)
    backends.kernels(backend).ensemble_update(logits, memory)
    mark_changed(memory)


# An operator that changes its inputs cannot be differentiated, so the update is its own.
@torch.library.custom_op("fuzzykernels::ensemble_update", mutates_args=("averages", "counts"))
def update_operator(
    logits: Tensor,
    averages: Tensor,
    counts: Tensor,
    samples: Tensor,
    momentum: float,
    of_logits: bool,
    backend: str,
    group: str | None,
) -> None:
    """Move an ensemble's averages toward these predictions."""
    memory = Memory(averages, counts, samples.contiguous(), momentum, of_logits)
    _update(logits, memory, backend, distributed.named(group))


def fused_temporal(
    logits: Tensor, labels: Tensor, targets: Tensor, weight: Weight, backend: str, group: Group
) -> Sequence[Tensor]:
    """The three terms against constant targets."""
    if not needs_operator(logits, labels, targets, weight):
        return _Eager.apply(logits, (labels, targets, weight, False, backend, group))
    weight, name = as_tensor(weight, logits), distributed.name_of(group)
    return temporal_operator(logits, labels, targets, None, None, weight, False, backend, name)[:3]


def fused_ensemble(
    logits: Tensor,
    labels: Tensor,
    memory: Memory,
    weight: Weight,
    update: bool,
    backend: str,
    group: Group,
) -> Sequence[Tensor]:
    """The three terms against an ensemble's targets, which are then updated."""
    if not needs_operator(logits, labels, weight, *memory[:3]):
        return _Eager.apply(logits, (labels, memory, weight, update, backend, group))
    weight, name = as_tensor(weight, logits), distributed.name_of(group)
    terms = temporal_operator(logits, labels, *memory[:3], weight, memory.of_logits, backend, name)
    if update:
        memory = memory._replace(samples=updating(logits, labels, memory))
        update_operator(logits.detach(), *memory, backend, name)
    return terms[:3]
