"""Inverse cross-entropy alone: its kernels and their launches."""

import triton
import triton.language as tl
from torch import Tensor

from fuzzykernels.backends.interface import Backward, Gradients
from fuzzykernels.backends.kinds import Inputs, Options
from fuzzykernels.backends.triton.blocks.complement import inverse_cross_entropy
from fuzzykernels.backends.triton.blocks.counting import counted_rows, partial_counts_of
from fuzzykernels.backends.triton.blocks.softmax import load_scores, softmax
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


@triton.jit
def _rows(
    views: tl.tuple,
    strides: tl.tuple,
    gradients: tl.tuple,
    tile: tl.tuple,
    is_present: tl.tensor,
    is_counted: tl.tensor,
    coefficient: tl.tensor,
    FROM_LOGITS: tl.constexpr,
    T: tl.constexpr,
) -> tl.tensor:
    """Return a tile's losses, and write those of its gradients that have room."""
    p = load_scores(views[0], strides[0], tile, is_counted, FROM_LOGITS)
    negative = load_scores(views[1], strides[1], tile, is_counted, FROM_LOGITS)
    if FROM_LOGITS:
        p = softmax(p, is_counted, T)[0]
    loss, by_p, by_negative = inverse_cross_entropy(p, negative, FROM_LOGITS, T)
    is_used = tl.where(is_counted, coefficient, 0.0) != 0
    if gradients[0] is not None:
        if FROM_LOGITS:
            by_p = p * (by_p - loss)
        store(gradients[0], tile, is_present, tl.where(is_used, coefficient * by_p, 0.0))
    if gradients[1] is not None:
        store(gradients[1], tile, is_present, tl.where(is_used, coefficient * by_negative, 0.0))
    return tl.where(is_counted, loss, 0.0)


@kernel("mask", "batch", "images")
def inverse_forward(
    views: tl.tuple,
    strides: tl.tuple,
    gradients: tl.tuple,
    mask: tl.tensor,
    partial_counts: tl.tensor,
    tallies: tl.tensor,
    row_losses: tl.tensor,
    batch: tl.int64,
    images: tl.int64,
    AVERAGE: tl.constexpr,
    FROM_LOGITS: tl.constexpr,
    T: tl.constexpr,
) -> None:
    """A program takes every so many tiles. Gradients are those of a `grad_output` of 1."""
    coefficient = 1.0
    if AVERAGE:
        coefficient = scale_of(
            counted_rows(None, mask, partial_counts, batch * images)[1] * T.heads
        )
    losses, counts = tl.full((1, T.rows, 1), 0, tl.float64), tl.full((1, T.rows, 1), 0, tl.int32)
    number, tiles = tl.program_id(0).to(tl.int64), count_tiles(batch, images, T)
    while number < tiles:
        tile, entry, is_present = tile_at(number, batch, images, T)
        is_counted = in_mask(mask, entry, is_present)
        loss = _rows(
            views, strides, gradients, tile, is_present, is_counted, coefficient, FROM_LOGITS, T
        )
        losses += loss
        counts += is_counted.to(tl.int32)
        if row_losses is not None:
            tl.store(row_losses + item_of(tile, entry, T), loss, is_present)
        number += tl.num_programs(0)
    store_tally(tallies, SUPERVISED, tl.sum(losses), tl.sum(counts))
    store_tally(tallies, UNSUPERVISED, 0.0, 0.0)


@kernel("mask", "grad_output", "saved", "batch", "images")
def inverse_backward(
    views: tl.tuple,
    strides: tl.tuple,
    gradients: tl.tuple,
    mask: tl.tensor,
    grad_output: tl.tensor,
    output_strides: tl.tuple,
    saved: tl.tensor,
    scale: tl.float32,
    batch: tl.int64,
    images: tl.int64,
    PRECOMPUTED: tl.constexpr,
    FROM_LOGITS: tl.constexpr,
    T: tl.constexpr,
) -> None:
    if PRECOMPUTED:
        wanted = coefficient_of(saved, SUPERVISED, None, tl.load(grad_output), scale)
        if was_assumed(wanted, saved, SUPERVISED, False):
            return
    number, tiles = tl.program_id(0).to(tl.int64), count_tiles(batch, images, T)
    while number < tiles:
        tile, entry, is_present = tile_at(number, batch, images, T)
        is_counted = in_mask(mask, entry, is_present)
        given = grad_output_at(grad_output, output_strides, tile, is_present)
        coefficient = coefficient_of(saved, SUPERVISED, None, given, scale)
        _rows(views, strides, gradients, tile, is_present, is_counted, coefficient, FROM_LOGITS, T)
        number += tl.num_programs(0)


def inverse_sums(
    inputs: Inputs, options: Options, rows: Tensor | None, gradients: Gradients | None
) -> Tensor:
    """Return the tallies, and fill ``rows`` or ``gradients``."""
    anchor, mask = inputs.anchor, inputs.mask
    plan, strides, *sizes = plan_rows(options, anchor, inputs.negative)
    tallies = empty_tallies(anchor, plan.parts)
    average = gradients is not None and options.reduction == "mean"
    launch(
        inverse_forward,
        anchor,
        plan.parts,
        plan.options,
        *((anchor, inputs.negative), strides, gradients[::2] if gradients else (None, None), mask),
        *(partial_counts_of(None, mask, tallies) if average else None, tallies, rows, *sizes),
        *(average, bool(options.from_logits), plan.tiling),
    )
    return tallies


def inverse_gradients(inputs: Inputs, options: Options, call: Backward) -> None:
    anchor, (grad_output,) = inputs.anchor, call.grad_outputs
    assert grad_output is not None
    plan, strides, *sizes = plan_rows(options, anchor, inputs.negative)
    launch(
        inverse_backward,
        anchor,
        plan.backward_programs(call.precomputed),
        plan.options,
        *((anchor, inputs.negative), strides, call.gradients[::2], inputs.mask),
        *(grad_output, grad_strides(grad_output, options.planes), call.saved),
        *(float(call.scale), *sizes),
        *(call.precomputed, bool(options.from_logits), plan.tiling),
    )
