"""The gradient of the temporal-ensembling loss."""

import triton
import triton.language as tl

from fuzzykernels.backends.interface import Backward
from fuzzykernels.backends.kinds import Inputs, Kind
from fuzzykernels.backends.triton.launching import Strides, kernel, launch, layout_of
from fuzzykernels.backends.triton.plans import Plan, row_plan
from fuzzykernels.backends.triton.softmax import (
    label_gradient,
    load_labels,
    load_scores,
    softmax,
    softmax_backward,
)
from fuzzykernels.backends.triton.terms import (
    SUPERVISED,
    UNSUPERVISED,
    coefficient_of,
    grad_output_at,
    was_assumed,
)
from fuzzykernels.backends.triton.tiles import count_tiles, load, store, tile_at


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


@kernel("labels", "grad_total", "grad_supervised", "grad_unsupervised", "saved", "batch")
def temporal_backward(
    logits: tl.tensor,
    compared: tl.tensor,
    strides: tl.tuple,
    gradient: tl.tensor,
    labels: tl.tensor,
    grad_total: tl.tensor,
    grad_supervised: tl.tensor,
    grad_unsupervised: tl.tensor,
    saved: tl.tensor,
    scale: tl.float32,
    batch: tl.int64,
    PRECOMPUTED: tl.constexpr,
    IS_ENSEMBLE: tl.constexpr,
    T: tl.constexpr,
) -> None:
    """`compared` holds the targets, or for an ensemble the differences from them."""
    given = grad_output_at(grad_supervised, None, None, None)
    of_label = coefficient_of(saved, SUPERVISED, grad_total, given, scale)
    given = grad_output_at(grad_unsupervised, None, None, None)
    of_square = coefficient_of(saved, UNSUPERVISED, grad_total, given, scale)
    if PRECOMPUTED:
        is_label_done = was_assumed(of_label, saved, SUPERVISED, True)
        if is_label_done & was_assumed(of_square, saved, UNSUPERVISED, True):
            return
    number, tiles = tl.program_id(0).to(tl.int64), count_tiles(batch, T)
    while number < tiles:
        tile, row, is_present = tile_at(number, batch, T)
        scores = load_scores(logits, strides[0], tile, is_present, True)
        other = load(compared, strides[1], tile, is_present, 0.0)
        label = load_labels(labels, row, is_present, T)
        p = softmax(scores, is_present, T)[0]
        difference = other if IS_ENSEMBLE else p - other
        by_logits = tile_gradient(p, difference, label, of_label, of_square, T)
        store(gradient, tile, is_present, by_logits)
        number += tl.num_programs(0)


def temporal_plan(kind: Kind, inputs: Inputs) -> tuple[Plan, tuple[Strides, ...]]:
    """The plan of both passes, and the strides of the logits and the targets."""
    logits = inputs.anchor
    is_dense, strides = layout_of(logits, inputs.targets)
    # An ensemble's tiles are also stored in float32.
    itemsize = 4 if kind == Kind.ENSEMBLE else logits.itemsize
    return row_plan(logits.shape[0], 1, logits.shape[1], is_dense * itemsize), strides


def temporal_gradient(kind: Kind, inputs: Inputs, call: Backward) -> None:
    logits, is_ensemble = inputs.anchor, kind == Kind.ENSEMBLE
    plan, strides = temporal_plan(kind, inputs)
    launch(
        temporal_backward,
        logits,
        plan.backward_programs(call.precomputed),
        plan.options,
        *(logits, call.intermediate if is_ensemble else inputs.targets, strides),
        *(call.gradients[0], inputs.labels, *call.grad_outputs, call.saved, float(call.scale)),
        *(logits.shape[0], call.precomputed, is_ensemble, plan.tiling),
    )
