"""The gradient of the temporal-ensembling loss."""

import triton
import triton.language as tl

from fuzzykernels.backends.interface import Backward
from fuzzykernels.backends.kinds import Inputs, Kind, Options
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
from fuzzykernels.backends.triton.blocks.tiles import count_tiles, in_mask, load, store, tile_at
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
        scores = load_scores(logits, strides[0], tile, is_counted, True, T)
        other = load(compared, strides[1], tile, is_counted, 0.0, T)
        label = load_labels(labels, entry, is_counted, T)
        p = softmax(scores, is_counted, T)[0]
        difference = other if IS_ENSEMBLE else p - other
        by_logits = tile_gradient(
            p, difference, label, of_label, tl.where(is_counted, of_square, 0.0), T
        )
        store(gradient, tile, is_present, by_logits)
        number += tl.num_programs(0)


def temporal_plan(kind: Kind, inputs: Inputs, options: Options) -> Launch:
    """An ensemble's tiles are also stored in float32."""
    return plan_rows(options, inputs.anchor, inputs.targets, itemsize=4 * (kind == Kind.ENSEMBLE))


def temporal_gradient(kind: Kind, inputs: Inputs, options: Options, call: Backward) -> None:
    logits, is_ensemble = inputs.anchor, kind == Kind.ENSEMBLE
    plan, strides, *sizes = temporal_plan(kind, inputs, options)
    launch(
        temporal_backward,
        logits,
        plan.backward_programs(call.precomputed),
        plan.options,
        *(logits, call.intermediate if is_ensemble else inputs.targets, strides),
        *(call.gradients[0], inputs.labels, inputs.mask, *call.grad_outputs, call.saved),
        *(float(call.scale), *sizes, int(call.precomputed), is_ensemble, plan.tiling),
    )
