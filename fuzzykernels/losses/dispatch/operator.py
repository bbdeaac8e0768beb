"""Every loss as one registered operator, for torch.compile, torch.export and tensor subclasses.

Exported programs store these schemas. A new argument goes at the end, with a default.
"""

import math
from itertools import islice
from typing import Any, NamedTuple

import torch
from torch import Tensor

from fuzzykernels.backends import distributed, values
from fuzzykernels.backends.distributed import Group
from fuzzykernels.backends.interface import SAVED_HEADER, Backward, Losses
from fuzzykernels.backends.kinds import (
    SIGNATURES,
    Inputs,
    Kind,
    Options,
    Weight,
    check_signature,
    empty_losses,
    joint_shape,
    updating_rows,
)
from fuzzykernels.losses.dispatch import autograd, general

_READ_BACKWARD = (
    "Tensor anchor, Tensor? positive, Tensor? negative, Tensor? targets, Tensor? labels, "
    "Tensor? mask, Tensor? sample_weight, Tensor? class_weight"
)
_ROW_OPTIONS = "float temperature, float threshold, bool planes, int radius, bool per_shift"
_LOSS_SCHEMA = (
    f"({_READ_BACKWARD}, Tensor? index, Tensor? averages, Tensor? counts, "
    "Tensor supervised_weight, Tensor unsupervised_weight, Tensor marginal_weight, "
    "float log_floor, str reduction, bool from_logits, float momentum, bool of_logits, "
    f"bool update, {_ROW_OPTIONS}, int kind, str backend, str? group) -> Tensor[]"
)
_BACKWARD_SCHEMA = (
    "(Tensor saved, Tensor? intermediate, Tensor[] grad_outputs, bool[] needed, int scale, "
    f"int kind, str backend, str reduction, bool from_logits, {_ROW_OPTIONS}, {_READ_BACKWARD}) "
    "-> Tensor[]"
)
# The fields of Options that the two schemas hold.
_OPTIONS = Options._fields.index("class_dim")
_BACKWARD_OPTIONS = (
    *("reduction", "from_logits", "temperature", "threshold", "planes", "radius", "per_shift"),
)


class _Call(NamedTuple):
    kind: Kind
    inputs: Inputs
    options: Options
    backend: str
    group: Group


def _parsed(arguments: tuple[Any, ...]) -> _Call:
    rest = iter(arguments)
    inputs = Inputs(*islice(rest, len(Inputs._fields)))
    options = Options(*islice(rest, _OPTIONS))
    kind, backend, group = rest
    return _Call(Kind(kind), inputs, options, backend, distributed.named(group))


@torch.library.custom_op("fuzzykernels::loss", mutates_args=(), schema=_LOSS_SCHEMA)
def _loss_operator(*arguments: Any) -> list[Tensor]:
    """The losses, ``saved``, and ``intermediate`` if there is one."""
    kind, inputs, options, backend, group = _parsed(arguments)
    check_signature(kind, inputs, options)
    values.check_scores(kind, inputs, options)
    # A traced graph drops a `contiguous()` that its example did not need.
    losses, saved, intermediate = general.stepwise_forward(
        kind, autograd.contiguous_rows(inputs), options._replace(update=False), backend, group
    )
    return [*losses, saved] if intermediate is None else [*losses, saved, intermediate]


@_loss_operator.register_fake
def _(*arguments: Any) -> list[Tensor]:
    kind, inputs, options, backend, _ = _parsed(arguments)
    anchor = inputs.anchor
    has_coupling = SIGNATURES[kind].has_joint and kind is not Kind.JOINT
    size = SAVED_HEADER + (math.prod(joint_shape(anchor, options)) if has_coupling else 0)
    results = [*empty_losses(kind, anchor, options), anchor.new_empty(size, dtype=torch.float32)]
    intermediate = general.empty_intermediate(kind, anchor, options, backend)
    return results if intermediate is None else [*results, intermediate]


@torch.library.custom_op("fuzzykernels::loss_backward", mutates_args=(), schema=_BACKWARD_SCHEMA)
def _backward_operator(
    saved: Tensor,
    intermediate: Tensor | None,
    grad_outputs: list[Tensor],
    needed: list[bool],
    scale: int,
    kind: int,
    backend: str,
    *rest: Any,
) -> list[Tensor]:
    options = Options(**dict(zip(_BACKWARD_OPTIONS, rest, strict=False)))
    inputs = autograd.contiguous_rows(Inputs(*rest[len(_BACKWARD_OPTIONS) :]))
    gradients = general.empty_gradients(inputs.anchor, needed)
    intermediate = None if intermediate is None else intermediate.contiguous()
    call = Backward(saved.contiguous(), intermediate, tuple(grad_outputs), gradients, scale=scale)
    general.backward(Kind(kind), inputs, options, backend, call)
    return [gradient for gradient in gradients if gradient is not None]


@_backward_operator.register_fake
def _(saved: Any, intermediate: Any, grad_outputs: Any, needed: Any, *rest: Any) -> list[Tensor]:
    anchor = rest[-len(autograd.READ_BACKWARD)]
    return [anchor.new_empty(anchor.shape) for need in needed if need]


def _save(ctx: Any, inputs: tuple[Any, ...], output: list[Tensor]) -> None:
    kind, given, options, backend, group = _parsed(inputs)
    ctx.outputs = len(SIGNATURES[kind].outputs)
    saved, *intermediate = output[ctx.outputs :]
    read = [getattr(given, name) for name in autograd.READ_BACKWARD]
    tensors = *read, intermediate[0] if intermediate else None, saved
    ctx.save_for_backward(*tensors)
    ctx.layouts = autograd.layouts(tensors)
    ctx.mark_non_differentiable(saved, *intermediate)
    read_options = [getattr(options, name) for name in _BACKWARD_OPTIONS]
    ctx.constants = distributed.size(group), int(kind), backend, *read_options


def _differentiate(ctx: Any, grad_outputs: list[Tensor]) -> tuple[Tensor | None, ...]:
    autograd.refuse_second_derivative()
    autograd.refuse_batched(tuple(grad_outputs))
    *read, intermediate, saved = tensors = ctx.saved_tensors
    autograd.check_unchanged(tensors, ctx.layouts)
    needed = list(ctx.needs_input_grad[:3])
    gradients = iter(
        _backward_operator(
            saved, intermediate, grad_outputs[: ctx.outputs], needed, *ctx.constants, *read
        )
    )
    by_views = [next(gradients) if need else None for need in needed]
    return *by_views, *[None] * (len(ctx.needs_input_grad) - len(by_views))


_loss_operator.register_autograd(_differentiate, setup_context=_save)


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
    values.check_not_recomputed()
    inputs = Inputs(logits, mask=samples >= 0, index=samples, averages=averages, counts=counts)
    options = Options(momentum=momentum, of_logits=of_logits, update=True)
    general.update_ensemble(
        autograd.contiguous_rows(inputs), options, backend, distributed.named(group)
    )


def _as_tensor(weight: Weight, like: Tensor) -> Tensor:
    """A weight as an operator's input, so that a schedule does not recompile at every value."""
    if isinstance(weight, Tensor):
        return weight
    return torch.ones((), dtype=torch.float32, device=like.device) * weight


def call(kind: Kind, inputs: Inputs, options: Options, backend: str, group: Group) -> Losses:
    """A loss through the operators, from checked arguments."""
    anchor, name = inputs.anchor, distributed.name_of(group)
    constants = options._replace(
        supervised_weight=_as_tensor(options.supervised_weight, anchor),
        unsupervised_weight=_as_tensor(options.unsupervised_weight, anchor),
        marginal_weight=_as_tensor(options.marginal_weight, anchor),
    )
    results = _loss_operator(*inputs, *constants[:_OPTIONS], kind.value, backend, name)
    if options.update:
        state = inputs.averages, inputs.counts, updating_rows(inputs)
        update_operator(anchor.detach(), *state, options.momentum, options.of_logits, backend, name)
    return tuple(results[: len(SIGNATURES[kind].outputs)])
