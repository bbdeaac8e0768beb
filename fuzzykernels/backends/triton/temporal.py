"""The temporal-ensembling loss and its gradient."""

import torch
import triton
import triton.language as tl
from torch import Tensor

from fuzzykernels.backends.interface import Memory, Terms, Weights
from fuzzykernels.backends.triton.ensemble import room_for_last_rows, update_cleared
from fuzzykernels.backends.triton.finishing import finish
from fuzzykernels.backends.triton.launching import launch, strides_of
from fuzzykernels.backends.triton.plans import row_plan
from fuzzykernels.backends.triton.softmax import (
    cross_entropy,
    if_labelled,
    label_gradient,
    load_labels,
    load_scores,
    pick,
    softmax,
    softmax_backward,
)
from fuzzykernels.backends.triton.terms import (
    SUPERVISED,
    UNSUPERVISED,
    coefficient_of,
    seed_at,
    store_tally,
)
from fuzzykernels.backends.triton.tiles import load, numbers, row_sum, store, tile_of


@triton.jit(do_not_specialize=["batch", "size"])
def sum_temporal(
    logits: tl.tensor,
    compared: tl.tensor,
    logit_strides: tl.tuple,
    compared_strides: tl.tuple,
    labels: tl.tensor,
    averages: tl.tensor,
    counts: tl.tensor,
    samples: tl.tensor,
    last_rows: tl.tensor,
    tallies: tl.tensor,
    batch: tl.int64,
    size: tl.int64,
    OF_LOGITS: tl.constexpr,
    CLASSES: tl.constexpr,
    ROWS: tl.constexpr,
    WIDTH: tl.constexpr,
) -> None:
    """`compared` holds the targets, or given a memory, receives the differences from its own."""
    column = tl.arange(0, WIDTH)[None, :]
    losses, squares = tl.full((ROWS, 1), 0, tl.float64), tl.full((ROWS, 1), 0, tl.float64)
    labelled, present = tl.full((ROWS, 1), 0, tl.int32), tl.full((), 0, tl.int64)
    block = tl.program_id(0).to(tl.int64)
    while block * ROWS < batch:
        row = numbers(block, ROWS)
        tile, is_present = tile_of(row, row * 0, column, 1, CLASSES), row < batch
        scores = load_scores(logits, logit_strides, tile, is_present, True)
        label = load_labels(labels, row, is_present, CLASSES)
        if averages is None:
            target = load(compared, compared_strides, tile, is_present, 0.0)
        else:
            sample = tl.load(samples + row, is_present, -1)
            is_known = (sample >= 0) & (sample < size)
            is_seen = tl.load(counts + sample, is_known, 0) > 0
            stored_tile = tile_of(sample, row * 0, column, 1, CLASSES)
            target = load_scores(averages, None, stored_tile, is_seen, OF_LOGITS)
            if OF_LOGITS:
                target = softmax(target, is_seen)[0]
            if last_rows is not None:
                # Saves the update a launch.
                tl.store(last_rows + sample, 0, is_known)
        p, normaliser = softmax(scores, is_present)
        difference = p - target
        if averages is not None:
            # 0 for a new sample, unless p is NaN, and NaN for one that the memory does not have.
            difference *= tl.where(is_known | ~is_present, is_seen.to(tl.float32), float("nan"))
            store(compared, tile, is_present, difference)
        loss = cross_entropy(pick(scores, column, label), normaliser)
        losses += if_labelled(loss, label, CLASSES)
        labelled += (label >= 0).to(tl.int32)
        squares += row_sum(difference * difference)
        present += tl.minimum(batch - block * ROWS, ROWS)
        block += tl.num_programs(0)
    store_tally(tallies, SUPERVISED, tl.sum(losses), tl.sum(labelled))
    store_tally(tallies, UNSUPERVISED, tl.sum(squares), present * CLASSES)


@triton.jit(do_not_specialize=["batch"])
def differentiate_temporal(
    logits: tl.tensor,
    compared: tl.tensor,
    logit_strides: tl.tuple,
    compared_strides: tl.tuple,
    labels: tl.tensor,
    of_total: tl.tensor,
    of_supervised: tl.tensor,
    of_unsupervised: tl.tensor,
    saved: tl.tensor,
    out: tl.tensor,
    scale: tl.float32,
    batch: tl.int64,
    ARE_DIFFERENCES: tl.constexpr,
    CLASSES: tl.constexpr,
    ROWS: tl.constexpr,
    WIDTH: tl.constexpr,
) -> None:
    row, column = numbers(tl.program_id(0), ROWS), tl.arange(0, WIDTH)[None, :]
    tile, is_present = tile_of(row, row * 0, column, 1, CLASSES), row < batch
    scores = load_scores(logits, logit_strides, tile, is_present, True)
    given = load(compared, compared_strides, tile, is_present, 0.0)
    label = load_labels(labels, row, is_present, CLASSES)
    seed = seed_at(of_supervised, None, None, None, None)
    of_label = coefficient_of(saved, SUPERVISED, of_total, seed, scale)
    seed = seed_at(of_unsupervised, None, None, None, None)
    of_square = coefficient_of(saved, UNSUPERVISED, of_total, seed, scale)
    p = softmax(scores, is_present)[0]
    gradient = softmax_backward(p, 2 * of_square * (given if ARE_DIFFERENCES else p - given))
    # A term that nothing uses is dropped, so its NaN cannot reach the other's gradient.
    gradient = tl.where(of_square == 0, 0.0, gradient)
    gradient += label_gradient(p, column, label, of_label, True, CLASSES)
    store(out, tile, is_present, gradient)


def _sums(
    logits: Tensor,
    labels: Tensor,
    compared: Tensor,
    memory: Memory | None,
    last_rows: Tensor | None,
) -> Tensor:
    batch, classes = logits.shape
    plan = row_plan(batch, classes)
    tallies = logits.new_empty((plan.summing, 4), dtype=torch.float64)
    state = (None, None, None) if memory is None else memory[:3]
    size, of_logits = (0, False) if memory is None else (memory.counts.shape[0], memory.of_logits)
    launch(
        sum_temporal,
        logits,
        plan.summing,
        plan.warps,
        *(logits, compared, strides_of(logits), strides_of(compared), labels),
        *(*state, last_rows, tallies),
        *(batch, size, of_logits, classes, plan.rows, plan.width),
    )
    return tallies


def temporal_sums(
    logits: Tensor, labels: Tensor, compared: Tensor, memory: Memory | None
) -> Tensor:
    return _sums(logits, labels, compared, memory, None)


def temporal_losses(
    logits: Tensor,
    labels: Tensor,
    compared: Tensor,
    memory: Memory | None,
    update: bool,
    weights: Weights,
    out: Terms,
) -> Tensor:
    if update and memory is not None:
        last_rows = room_for_last_rows(logits, memory)
        tallies = _sums(logits, labels, compared, memory, last_rows)
        # Its own launch, since a sample's duplicates in other programs all read the old target.
        update_cleared(logits, labels, memory, last_rows)
    else:
        tallies = _sums(logits, labels, compared, memory, None)
    return finish(tallies, None, weights, True, out)


def temporal_gradient(
    logits: Tensor,
    labels: Tensor,
    compared: Tensor,
    are_differences: bool,
    saved: Tensor,
    upstream: Terms,
    scale: int,
    out: Tensor,
) -> None:
    batch, classes = logits.shape
    plan = row_plan(batch, classes)
    launch(
        differentiate_temporal,
        logits,
        plan.mapping,
        plan.warps,
        *(logits, compared, strides_of(logits), strides_of(compared), labels),
        *(*upstream, saved, out, float(scale)),
        *(batch, are_differences, classes, plan.rows, plan.width),
    )
