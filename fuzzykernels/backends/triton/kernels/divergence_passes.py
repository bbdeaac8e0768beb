"""The kernels of soft cross-entropy and the consistency losses, and their launches."""

from typing import Any

import triton
import triton.language as tl
from torch import Tensor

from fuzzykernels.backends.interface import Backward, Gradients
from fuzzykernels.backends.kinds import Inputs, Kind, Options
from fuzzykernels.backends.triton.blocks.counting import counted_rows, partial_counts_of
from fuzzykernels.backends.triton.blocks.divergence import consistency, soft_cross_entropy
from fuzzykernels.backends.triton.blocks.softmax import load_scores
from fuzzykernels.backends.triton.blocks.terms import (
    SUPERVISED,
    UNSUPERVISED,
    coefficient_of,
    empty_tallies,
    grad_output_at,
    grad_strides,
    scale_of,
    store_tally,
    was_assumed,
)
from fuzzykernels.backends.triton.blocks.tiles import count_tiles, in_mask, item_of, store, tile_at
from fuzzykernels.backends.triton.launching import kernel, launch, plan_rows
from fuzzykernels.backends.triton.plans import Plan

_SOFT = tl.constexpr(Kind.SOFT_CROSS_ENTROPY.value)
_SMALL = ("mask", "sample_weight", "class_weight", "batch", "images")


@triton.jit
def _rows(
    views: tl.tuple,
    strides: tl.tuple,
    constants: tl.tuple,
    gradients: tl.tuple,
    place: tl.tuple,
    coefficient: tl.tensor,
    KIND: tl.constexpr,
    T: tl.constexpr,
) -> tl.tuple:
    """Return the rows' weighted losses, divisors and weights. Write the gradients with room."""
    tile, entry, is_present = place
    is_counted = in_mask(constants[0], entry, is_present)
    weight = is_counted.to(tl.float32)
    if constants[1] is not None:
        weight = tl.load(constants[1] + entry, is_counted, 0.0)
    logits = load_scores(views[0], strides[0], tile, is_counted, True)
    other = load_scores(views[1], strides[1], tile, is_counted, KIND != _SOFT)
    if KIND == _SOFT:
        loss, by_anchor, is_active = soft_cross_entropy(logits, other, constants[2], T)
        divisor = tl.where(is_active, weight, 0.0)
    else:
        loss, by_anchor, by_teacher, is_active = consistency(
            logits, other, constants[3], constants[4], KIND, T
        )
        divisor = weight
    is_active &= weight != 0
    slope = tl.where(is_active, coefficient * weight, 0.0)
    if gradients[0] is not None:
        store(gradients[0], tile, is_present, tl.where(slope == 0, 0.0, slope * by_anchor))
    if gradients[1] is not None:
        store(gradients[1], tile, is_present, tl.where(slope == 0, 0.0, slope * by_teacher))
    return tl.where(is_active, weight * loss, 0.0), divisor, weight


@kernel(*_SMALL)
def divergence_forward(
    views: tl.tuple,
    strides: tl.tuple,
    mask: tl.tensor,
    sample_weight: tl.tensor,
    class_weight: tl.tensor,
    sharpness: tl.tensor,
    threshold: tl.float32,
    batch: tl.int64,
    images: tl.int64,
    gradients: tl.tuple,
    partial_counts: tl.tensor,
    tallies: tl.tensor,
    row_losses: tl.tensor,
    AVERAGE: tl.constexpr,
    KIND: tl.constexpr,
    T: tl.constexpr,
) -> None:
    """Which rows of soft targets are zeros shows only as they are read, so the gradients take none
    to be. A second term's divisor is above 1 if that was wrong."""
    assumed = tl.full((), 1, tl.float64)
    if AVERAGE:
        assumed = counted_rows(sample_weight, mask, partial_counts, batch * images)[0] * T.heads
    coefficient = scale_of(assumed)
    losses = tl.full((1, T.rows, 1), 0, tl.float64)
    divisors, unlabelled = losses, tl.full((1, T.rows, 1), 0, tl.int32)
    number, tiles = tl.program_id(0).to(tl.int64), count_tiles(batch, images, T)
    while number < tiles:
        place = tile_at(number, batch, images, T)
        loss, divisor, weight = _rows(
            views,
            strides,
            (mask, sample_weight, class_weight, sharpness, threshold),
            gradients,
            place,
            coefficient,
            KIND,
            T,
        )
        losses += loss
        divisors += divisor
        unlabelled = tl.where(divisor != weight, 2, unlabelled)
        if row_losses is not None:
            tl.store(row_losses + item_of(place[0], place[1], T), loss, place[2])
        number += tl.num_programs(0)
    store_tally(tallies, SUPERVISED, tl.sum(losses), tl.sum(divisors))
    store_tally(tallies, UNSUPERVISED, 0.0, tl.max(unlabelled) if KIND == _SOFT else 0.0)


@kernel(*_SMALL, "grad_output", "saved")
def divergence_backward(
    views: tl.tuple,
    strides: tl.tuple,
    mask: tl.tensor,
    sample_weight: tl.tensor,
    class_weight: tl.tensor,
    sharpness: tl.tensor,
    threshold: tl.float32,
    batch: tl.int64,
    images: tl.int64,
    gradients: tl.tuple,
    grad_output: tl.tensor,
    output_strides: tl.tuple,
    saved: tl.tensor,
    scale: tl.float32,
    PRECOMPUTED: tl.constexpr,
    KIND: tl.constexpr,
    T: tl.constexpr,
) -> None:
    if PRECOMPUTED:
        wanted = coefficient_of(saved, SUPERVISED, None, tl.load(grad_output), scale)
        is_right = was_assumed(wanted, saved, SUPERVISED, False)
        if is_right & was_assumed(1.0, saved, UNSUPERVISED, False):
            return
    number, tiles = tl.program_id(0).to(tl.int64), count_tiles(batch, images, T)
    while number < tiles:
        place = tile_at(number, batch, images, T)
        given = grad_output_at(grad_output, output_strides, place[0], place[2])
        _rows(
            views,
            strides,
            (mask, sample_weight, class_weight, sharpness, threshold),
            gradients,
            place,
            coefficient_of(saved, SUPERVISED, None, given, scale),
            KIND,
            T,
        )
        number += tl.num_programs(0)


def _planned(kind: Kind, inputs: Inputs, options: Options) -> tuple[Plan, tuple[Any, ...]]:
    """The plan, and the arguments that both kernels start with."""
    anchor, other = inputs.anchor, inputs.positive if inputs.targets is None else inputs.targets
    assert other is not None
    if other.dim() < anchor.dim():
        other = other[:, None].expand_as(anchor)
    plan, strides, *sizes = plan_rows(options, anchor, other)
    is_sharpened = options.temperature != 1 and kind != Kind.PSEUDO_LABEL
    return plan, (
        *((anchor, other), strides, inputs.mask, inputs.sample_weight, inputs.class_weight),
        *(1 / options.temperature if is_sharpened else None, options.threshold, *sizes),
    )


def divergence_sums(
    kind: Kind, inputs: Inputs, options: Options, rows: Tensor | None, gradients: Gradients | None
) -> Tensor:
    """Return the tallies, and fill ``rows`` or ``gradients``."""
    plan, arguments = _planned(kind, inputs, options)
    tallies = empty_tallies(inputs.anchor, plan.parts)
    average = gradients is not None and options.reduction == "mean"
    counts = partial_counts_of(inputs.sample_weight, inputs.mask, tallies) if average else None
    launch(
        divergence_forward,
        inputs.anchor,
        plan.parts,
        plan.options,
        *(*arguments, gradients[:2] if gradients else (None, None), counts, tallies, rows),
        *(average, int(kind), plan.tiling),
    )
    return tallies


def divergence_gradients(kind: Kind, inputs: Inputs, options: Options, call: Backward) -> None:
    (grad_output,) = call.grad_outputs
    assert grad_output is not None
    plan, arguments = _planned(kind, inputs, options)
    launch(
        divergence_backward,
        inputs.anchor,
        plan.backward_programs(call.precomputed),
        plan.options,
        *(*arguments, call.gradients[:2], grad_output, grad_strides(grad_output, options.planes)),
        *(call.saved, float(call.scale), call.precomputed, int(kind), plan.tiling),
    )
