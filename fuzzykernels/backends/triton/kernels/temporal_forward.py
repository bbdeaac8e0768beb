"""The temporal-ensembling loss, against given targets or an ensemble's."""

import triton.language as tl
from torch import Tensor

from fuzzykernels.backends.interface import Call, Weight
from fuzzykernels.backends.triton.blocks.counting import counted_rows, partial_counts_of
from fuzzykernels.backends.triton.blocks.softmax import (
    cross_entropy,
    load_labels,
    load_scores,
    softmax,
)
from fuzzykernels.backends.triton.blocks.terms import (
    SUPERVISED,
    UNSUPERVISED,
    empty_tallies,
    scale_of,
    store_tally,
    value_of,
)
from fuzzykernels.backends.triton.blocks.tiles import (
    WIDEST,
    count_tiles,
    in_mask,
    load,
    row_sum,
    store,
    tile_at,
)
from fuzzykernels.backends.triton.kernels.ensemble import stored_tile
from fuzzykernels.backends.triton.kernels.temporal_backward import (
    streamed_temporal,
    temporal_plan,
    tile_gradient,
)
from fuzzykernels.backends.triton.launching import kernel, launch, numbers


@kernel(
    *("labels", "mask", "index", "counts", "supervised_weight", "unsupervised_weight"),
    *("batch", "images", "size"),
)
def temporal_forward(
    logits: tl.tensor,
    targets: tl.tensor,
    strides: tl.tuple,
    gradient: tl.tensor,
    labels: tl.tensor,
    mask: tl.tensor,
    index: tl.tensor,
    counts: tl.tensor,
    differences: tl.tensor,
    last_rows: tl.tensor,
    partial_counts: tl.tensor,
    tallies: tl.tensor,
    supervised_weight: tl.tensor,
    unsupervised_weight: tl.tensor,
    batch: tl.int64,
    images: tl.int64,
    size: tl.int64,
    IS_ENSEMBLE: tl.constexpr,
    OF_LOGITS: tl.constexpr,
    T: tl.constexpr,
) -> None:
    """An ensemble's `targets` are its averages. `gradient` is that of the total."""
    of_label, of_square = 0.0, 0.0
    if gradient is not None:
        labelled, counted = counted_rows(labels, mask, partial_counts, batch * images)
        of_label = value_of(supervised_weight) * scale_of(labelled)
        of_square = value_of(unsupervised_weight) * scale_of(counted * T.classes)
    losses, own_labels = (
        tl.full((1, T.rows, 1), 0, tl.float64),
        tl.full((1, T.rows, 1), 0, tl.int32),
    )
    squares, own_rows = losses, own_labels
    number, tiles = tl.program_id(0).to(tl.int64), count_tiles(batch, images, T)
    while number < tiles:
        tile, entry, is_present = tile_at(number, batch, images, T)
        is_counted = in_mask(mask, entry, is_present)
        label = load_labels(labels, entry, is_counted, T)
        own_labels += (label >= 0).to(tl.int32)
        own_rows += is_counted.to(tl.int32)
        if T.classes > WIDEST:
            row, out = (
                ((logits, targets), strides, tile, is_counted, None),
                ((gradient, None), is_present),
            )
            surprise, square = streamed_temporal(row, out, label, of_label, of_square, T)
            losses, squares = losses + surprise, squares + square
        else:
            scores = load_scores(logits, strides[0], tile, is_counted, True, T)
            if IS_ENSEMBLE:
                sample = tl.load(index + entry, is_counted, -1)
                is_known = (sample >= 0) & (sample < size)
                is_seen = tl.load(counts + sample, is_known, 0) > 0
                target = load_scores(
                    targets, None, stored_tile(tile, sample, T), is_seen, OF_LOGITS, T
                )
                if OF_LOGITS:
                    target = softmax(target, is_seen, T)[0]
                if last_rows is not None:
                    # Saves the update a launch.
                    tl.store(last_rows + sample, 0, is_known)
            else:
                target = load(targets, strides[1], tile, is_counted, 0.0, T)
            p, normaliser = softmax(scores, is_counted, T)
            losses += cross_entropy(scores, normaliser, label, T)
            difference = p - target
            if IS_ENSEMBLE:
                # 0 for a new sample, unless p is NaN, and NaN for an unknown one.
                difference *= tl.where(is_known | ~is_counted, is_seen.to(tl.float32), float("nan"))
                store(differences, tile, is_present, difference)
            squares += row_sum(difference * difference, T)
            if gradient is not None:
                by_logits = tile_gradient(
                    p, difference, label, of_label, tl.where(is_counted, of_square, 0.0), T
                )
                store(gradient, tile, is_present, by_logits)
        number += tl.num_programs(0)
    store_tally(tallies, SUPERVISED, tl.sum(losses), tl.sum(own_labels))
    store_tally(tallies, UNSUPERVISED, tl.sum(squares), tl.sum(own_rows).to(tl.int64) * T.classes)


def temporal_sums(
    call: Call,
    differences: Tensor | None,
    gradient: Tensor | None = None,
    last_rows: Tensor | None = None,
) -> Tensor:
    """Return the tallies, fill ``differences`` and ``gradient``, and clear ``last_rows``."""
    logits, labels, counts = call.anchor, call.labels, call.counts
    plan, strides, *sizes = temporal_plan(call)
    tallies = empty_tallies(logits, plan.parts)
    partial_counts = None
    weights: tuple[Weight | None, ...] = None, None
    if gradient is not None:
        partial_counts = partial_counts_of(labels, call.mask, tallies)
        weights = numbers(call.supervised_weight, call.unsupervised_weight)
    is_ensemble = call.kind == "ensemble"
    launch(
        temporal_forward,
        logits,
        plan.parts,
        plan.options,
        *(logits, call.averages if is_ensemble else call.targets, strides, gradient, labels),
        *(
            call.mask,
            call.index,
            counts,
            differences,
            last_rows,
            partial_counts,
            tallies,
            *weights,
        ),
        *(*sizes, 0 if counts is None else counts.shape[0]),
        *(is_ensemble, bool(call.of_logits), plan.tiling),
    )
    return tallies
