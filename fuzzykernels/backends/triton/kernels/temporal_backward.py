"""The gradient of the temporal-ensembling loss."""

import triton
import triton.language as tl

from fuzzykernels.backends.interface import Backward, Call
from fuzzykernels.backends.triton.blocks import streaming
from fuzzykernels.backends.triton.blocks.softmax import (
    label_gradient,
    load_labels,
    load_scores,
    softmax,
    softmax_backward,
)
from fuzzykernels.backends.triton.blocks.terms import (
    SUPERVISED,
    UNSUPERVISED,
    coefficient_of,
    grad_output_at,
    was_assumed,
)
from fuzzykernels.backends.triton.blocks.tiles import (
    WIDEST,
    count_tiles,
    in_mask,
    load,
    store,
    tile_at,
)
from fuzzykernels.backends.triton.launching import Launch, kernel, launch, plan_rows


@triton.jit
def tile_gradient(
    p: tl.tensor,
    difference: tl.tensor,
    label: tl.tensor,
    of_label: tl.tensor,
    of_square: tl.tensor,
    T: tl.constexpr,
) -> tl.tensor:
    by_square = (2 * of_square) * softmax_backward(p, difference, T)
    # A term that nothing uses is dropped, so its NaN cannot reach the other's gradient.
    return tl.where(of_square == 0, 0.0, by_square) + label_gradient(p, label, of_label, True, T)


@triton.jit
def _terms(
    _: tl.constexpr, row: tl.tuple, block: tl.tuple, facts: tl.tuple, T: tl.constexpr
) -> tl.tuple:
    p, below = streaming.softmax_of(streaming.read(row, 0, block, True, T), facts[0])
    difference, is_label = p - streaming.read(row, 1, block, False, T), block[2] == facts[1]
    by_p = tl.where(facts[3] == 0, 0.0, 2 * facts[3] * p * difference) - tl.where(
        is_label, facts[2], 0.0
    )
    surprise = tl.where(is_label, tl.log(facts[0][2]) - below, 0.0)
    return difference * difference, p, by_p, p, p, surprise


@triton.jit
def streamed_temporal(
    row: tl.tuple,
    out: tl.tuple,
    label: tl.tensor,
    of_label: tl.tensor,
    of_square: tl.tensor,
    T: tl.constexpr,
) -> tl.tuple:
    """The rows' cross-entropy and their sums of squares, against given targets."""
    of_label = tl.where((label >= 0) & (label < T.classes), of_label, 0.0)
    of_square = tl.where(row[3], of_square, 0.0)
    facts = streaming.normaliser(row, 0, 1.0, -1, T), label, of_label, of_square
    sums = streaming.sum_terms(_terms, None, row, facts, T)
    is_used = ((of_label != 0) | (of_square != 0)).to(tl.float32)
    streaming.write_gradients(_terms, None, row, facts, sums, out, (is_used, is_used), T)
    return tl.where(label < T.classes, sums[3], float("nan")), tl.where(row[3], sums[0], 0.0)


@kernel(
    "labels",
    "mask",
    "grad_total",
    "grad_supervised",
    "grad_unsupervised",
    "saved",
    "batch",
    "images",
    "precomputed",
)
def temporal_backward(
    logits: tl.tensor,
    compared: tl.tensor,
    strides: tl.tuple,
    gradient: tl.tensor,
    labels: tl.tensor,
    mask: tl.tensor,
    grad_total: tl.tensor,
    grad_supervised: tl.tensor,
    grad_unsupervised: tl.tensor,
    saved: tl.tensor,
    scale: tl.float32,
    batch: tl.int64,
    images: tl.int64,
    precomputed: tl.int32,
    IS_ENSEMBLE: tl.constexpr,
    T: tl.constexpr,
) -> None:
    """`compared` holds the targets, or for an ensemble the differences from them."""
    given = grad_output_at(grad_supervised, None, None, None)
    of_label = coefficient_of(saved, SUPERVISED, grad_total, given, scale)
    given = grad_output_at(grad_unsupervised, None, None, None)
    of_square = coefficient_of(saved, UNSUPERVISED, grad_total, given, scale)
    if precomputed != 0:
        is_label_done = was_assumed(of_label, saved, SUPERVISED, True)
        if is_label_done & was_assumed(of_square, saved, UNSUPERVISED, True):
            return
    number, tiles = tl.program_id(0).to(tl.int64), count_tiles(batch, images, T)
    while number < tiles:
        tile, entry, is_present = tile_at(number, batch, images, T)
        is_counted = in_mask(mask, entry, is_present)
        label = load_labels(labels, entry, is_counted, T)
        if T.classes > WIDEST:
            row = (logits, compared), strides, tile, is_counted, None
            streamed_temporal(row, ((gradient, None), is_present), label, of_label, of_square, T)
        else:
            scores = load_scores(logits, strides[0], tile, is_counted, True, T)
            other = load(compared, strides[1], tile, is_counted, 0.0, T)
            p = softmax(scores, is_counted, T)[0]
            difference = other if IS_ENSEMBLE else p - other
            by_logits = tile_gradient(
                p, difference, label, of_label, tl.where(is_counted, of_square, 0.0), T
            )
            store(gradient, tile, is_present, by_logits)
        number += tl.num_programs(0)


def temporal_plan(call: Call) -> Launch:
    """An ensemble's tiles are also stored in float32."""
    return plan_rows(call, call.anchor, call.targets, itemsize=4 * (call.kind == "ensemble"))


def temporal_gradient(call: Call, given: Backward) -> None:
    logits, is_ensemble = call.anchor, call.kind == "ensemble"
    plan, strides, *sizes = temporal_plan(call)
    launch(
        temporal_backward,
        logits,
        plan.backward_programs(given.precomputed),
        plan.options,
        *(logits, given.intermediate if is_ensemble else call.targets, strides),
        *(given.gradients[0], call.labels, call.mask, *given.grad_outputs, given.saved),
        *(float(given.scale), *sizes, int(given.precomputed), is_ensemble, plan.tiling),
    )
