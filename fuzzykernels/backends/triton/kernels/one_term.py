"""The losses with one term: inverse cross-entropy and the divergences.

One kernel is both passes, so a first training step compiles it once.
"""

import torch
import triton
import triton.language as tl
from torch import Tensor

from fuzzykernels.backends.interface import Backward, Call, Gradients
from fuzzykernels.backends.triton.blocks.complement import inverse_cross_entropy, streamed_inverse
from fuzzykernels.backends.triton.blocks.counting import counted_rows, partial_counts_of
from fuzzykernels.backends.triton.blocks.divergence import LABELS, divergence, streamed_divergence
from fuzzykernels.backends.triton.blocks.labels import smoothed_cross_entropy, target_of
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
    value_of,
    was_assumed,
)
from fuzzykernels.backends.triton.blocks.tiles import (
    WIDEST,
    count_tiles,
    in_mask,
    item_of,
    store,
    tile_at,
    weight_at,
)
from fuzzykernels.backends.triton.launching import kernel, launch, numbers, plan_rows
from fuzzykernels.backends.triton.plans import Plan

_INVERSE = tl.constexpr("inverse_cross_entropy")
# What a launch is for: the forward pass of a sum or of a mean, the backward pass, or that pass
# unless the forward one has written the right gradients.
_SUM, _MEAN, _BACKWARD, _CHECK = map(tl.constexpr, range(4))
# Null pointers for what a pass does not use. None would make it another kernel.
_NO_FLOAT32, _NO_FLOAT64 = (
    torch.empty(0, dtype=dtype, device="cpu") for dtype in (torch.float32, torch.float64)
)


@triton.jit
def _rows(
    views: tl.tuple,
    strides: tl.tuple,
    mask: tl.tensor,
    sample_weight: tl.tensor,
    given: tl.tuple,
    settings: tl.tuple,
    gradients: tl.tuple,
    place: tl.tuple,
    coefficient: tl.tensor,
    KIND: tl.constexpr,
    FROM_LOGITS: tl.constexpr,
    HAS_TARGETS: tl.constexpr,
    T: tl.constexpr,
) -> tl.tuple:
    """Return the rows' weighted losses, divisors and weights. Write the gradients with room."""
    tile, entry, is_present = place
    is_counted = in_mask(mask, entry, is_present)
    weight, is_active, label = weight_at(mask, sample_weight, entry, is_present), is_counted, -1
    if KIND == LABELS:
        target = target_of(tl.load(given[0] + entry, is_present, -1), given, weight, T)
        label, weight, is_counted = target[0], target[1], target[0] >= 0
    slope = tl.where(weight != 0, coefficient * weight, 0.0)
    if T.classes > WIDEST:
        row, out = (views, strides, tile, is_counted, settings[4]), (gradients, is_present)
        if KIND == _INVERSE:
            loss = streamed_inverse(row, out, slope, FROM_LOGITS, T)
        else:
            loss, is_active = streamed_divergence(row, out, slope, label, settings, KIND, T)
    elif KIND == LABELS:
        scores = load_scores(views[0], strides[0], tile, is_counted, True, T)
        loss, by_anchor = smoothed_cross_entropy(scores, target, given, T)
        if gradients[0] is not None:
            store(gradients[0], tile, is_present, tl.where(slope == 0, 0.0, slope * by_anchor))
    else:
        scores = load_scores(views[0], strides[0], tile, is_counted, FROM_LOGITS, T)
        other = load_scores(
            views[1], strides[1], tile, is_counted, FROM_LOGITS and not HAS_TARGETS, T
        )
        if KIND == _INVERSE:
            p = softmax(scores, is_counted, T)[0] if FROM_LOGITS else scores
            loss, by_anchor, by_other = inverse_cross_entropy(p, other, FROM_LOGITS, T)
            if FROM_LOGITS:
                by_anchor = p * (by_anchor - loss)
        else:
            loss, by_anchor, by_other, is_active = divergence(scores, other, settings, KIND, T)
        slope = tl.where(is_active, slope, 0.0)
        if gradients[0] is not None:
            store(gradients[0], tile, is_present, tl.where(slope == 0, 0.0, slope * by_anchor))
        if gradients[1] is not None:
            store(gradients[1], tile, is_present, tl.where(slope == 0, 0.0, slope * by_other))
    divisor = tl.where(is_active, weight, 0.0) if HAS_TARGETS else weight
    if KIND == LABELS:
        divisor *= target[2]
    return tl.where(is_active & (weight != 0), weight * loss, 0.0), divisor, weight


@kernel(
    *("mask", "sample_weight", "class_weight", "batch", "images"),
    *("labels", "ignore_index", "center"),
    *("temperature", "student_temperature", "threshold"),
    *("purpose", "tallies", "partial_counts", "grad_output", "saved"),
)
def one_term(
    views: tl.tuple,
    strides: tl.tuple,
    mask: tl.tensor,
    sample_weight: tl.tensor,
    class_weight: tl.tensor,
    labels: tl.tensor,
    ignore_index: tl.int64,
    smoothing: tl.tensor,
    center: tl.tensor,
    temperature: tl.tensor,
    student_temperature: tl.tensor,
    threshold: tl.tensor,
    batch: tl.int64,
    images: tl.int64,
    gradients: tl.tuple,
    KIND: tl.constexpr,
    FROM_LOGITS: tl.constexpr,
    HAS_TARGETS: tl.constexpr,
    T: tl.constexpr,
    purpose: tl.int32,
    tallies: tl.tensor,
    partial_counts: tl.tensor,
    row_losses: tl.tensor,
    grad_output: tl.tensor,
    output_strides: tl.tuple,
    saved: tl.tensor,
    scale: tl.float32,
) -> None:
    """A program takes every so many tiles. Forward, gradients are those of a `grad_output` of 1.

    Which rows of soft targets are zeros shows only as they are read, so those gradients take none
    to be. A second term's divisor is above 1 if that was wrong.
    """
    coefficient = tl.full((), 1, tl.float32)
    if purpose == _MEAN:
        marks = sample_weight if labels is None else labels
        counted = counted_rows(marks, mask, partial_counts, batch * images)[0]
        coefficient = scale_of(counted * T.heads)
    if purpose >= _BACKWARD:
        given = tl.load(grad_output) if output_strides is None else 1.0
        coefficient = coefficient_of(saved, SUPERVISED, None, given, scale)
        is_right = was_assumed(coefficient, saved, SUPERVISED, False)
        if (purpose == _CHECK) & is_right & was_assumed(1.0, saved, UNSUPERVISED, False):
            return
    settings = (
        class_weight,
        None if temperature is None else tl.div_rn(1.0, value_of(temperature)),
        None if student_temperature is None else tl.div_rn(1.0, value_of(student_temperature)),
        value_of(threshold),
        center,
        smoothing,
    )
    losses = tl.full((1, T.rows, 1), 0, tl.float64)
    divisors, unlabelled = losses, tl.full((1, T.rows, 1), 0, tl.int32)
    number, tiles = tl.program_id(0).to(tl.int64), count_tiles(batch, images, T)
    while number < tiles:
        place = tile_at(number, batch, images, T)
        of_rows = coefficient
        if output_strides is not None:
            of_rows *= grad_output_at(grad_output, output_strides, place[0], place[2])
        loss, divisor, weight = _rows(
            views,
            strides,
            mask,
            sample_weight,
            (labels, ignore_index, class_weight, smoothing),
            settings,
            gradients,
            place,
            of_rows,
            KIND,
            FROM_LOGITS,
            HAS_TARGETS,
            T,
        )
        losses += loss
        divisors += divisor
        unlabelled = tl.where(divisor != weight, 2, unlabelled)
        if row_losses is not None:
            tl.store(row_losses + item_of(place[0], place[1], T), loss, place[2])
        number += tl.num_programs(0)
    if purpose < _BACKWARD:
        store_tally(tallies, SUPERVISED, tl.sum(losses), tl.sum(divisors))
        store_tally(tallies, UNSUPERVISED, 0.0, tl.max(unlabelled) if HAS_TARGETS else 0.0)


def _planned(call: Call, gradients: Gradients | None) -> tuple[Plan, tuple[object, ...]]:
    """The plan, and the arguments that both passes share."""
    anchor, is_inverse, has_targets = (
        call.anchor,
        call.negative is not None,
        call.targets is not None,
    )
    other = call.targets if has_targets else call.negative if is_inverse else call.positive
    if other is not None and other.dim() < anchor.dim():
        other = other[:, None].expand_as(anchor)
    plan, strides, *sizes = plan_rows(call, anchor, other)
    *temperatures, threshold = numbers(call.temperature, call.student_temperature, call.threshold)
    return plan, (
        *((anchor, other), strides, call.mask, call.sample_weight, call.class_weight),
        *(call.labels, call.ignore_index, float(call.label_smoothing) or None, call.center),
        *[None if type(each) is float and each == 1 else each for each in temperatures],
        *(threshold, *sizes),
        (gradients[0], gradients[1 + is_inverse]) if gradients else (None, None),
        *(call.kind, call.from_logits, has_targets, plan.tiling),
    )


def one_term_sums(call: Call, rows: Tensor | None, gradients: Gradients | None) -> Tensor:
    """Return the tallies, and fill ``rows`` or ``gradients``."""
    plan, arguments = _planned(call, gradients)
    counts = tallies = empty_tallies(call.anchor, plan.parts)
    if is_mean := gradients is not None and call.reduction == "mean":
        marks = call.sample_weight if call.labels is None else call.labels
        counts = partial_counts_of(marks, call.mask, tallies)
    launch(
        one_term,
        call.anchor,
        plan.parts,
        plan.options,
        *(*arguments, (_MEAN if is_mean else _SUM).value, tallies, counts, rows),
        *(_NO_FLOAT32, None, _NO_FLOAT32, 1.0),
    )
    return tallies


def one_term_gradients(call: Call, given: Backward) -> None:
    (grad_output,) = given.grad_outputs
    assert grad_output is not None
    plan, arguments = _planned(call, given.gradients)
    launch(
        one_term,
        call.anchor,
        plan.backward_programs(given.precomputed),
        plan.options,
        *(*arguments, (_CHECK if given.precomputed else _BACKWARD).value),
        *(_NO_FLOAT64, _NO_FLOAT64, given.rows, grad_output),
        *(grad_strides(grad_output, call.planes), given.saved, float(given.scale)),
    )
