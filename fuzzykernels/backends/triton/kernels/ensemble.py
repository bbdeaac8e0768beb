"""Moves an ensemble's averages toward a batch. Of a sample's rows, only the last one does.

In a small batch a row looks through the rows after it. In a large one that would take quadratic
time, so each sample's last row is first noted in `last_rows`. Only the batch's own entries of it
are ever touched, so the size of the data set costs no time.
"""

import torch
import triton
import triton.language as tl
from torch import Tensor

from fuzzykernels.backends.interface import Call, Losses
from fuzzykernels.backends.triton.blocks.softmax import softmax
from fuzzykernels.backends.triton.blocks.terms import add_tallies, write_terms
from fuzzykernels.backends.triton.blocks.tiles import (
    in_mask,
    load,
    offsets,
    row_sum,
    store,
    tile_at,
)
from fuzzykernels.backends.triton.kernels.moving_average import correction_at, log_of
from fuzzykernels.backends.triton.kernels.temporal_backward import temporal_plan
from fuzzykernels.backends.triton.launching import kernel, launch, numbers
from fuzzykernels.backends.triton.plans import divide_up

_LONGEST_SCAN = 256
_SCANNED_ROWS, _NOTED_ROWS = tl.constexpr(64), tl.constexpr(256)
_NOTING_OPTIONS = {"num_warps": 4}


@triton.jit
def stored_tile(tile: tl.tuple, sample: tl.tensor, T: tl.constexpr) -> tl.tuple:
    """Where the averages of a tile's samples lie."""
    return sample, tile[1], tile[2], offsets(sample * T.classes, tile[2], T), tile[4]


@triton.jit
def _sample_of(rows: tl.tuple, row: tl.tensor, CLASSES: tl.constexpr) -> tl.tensor:
    """The sample that a row may update. Negative if it is masked, or out of range."""
    sample = tl.load(rows[0] + row, in_mask(rows[4], row, row < rows[2]), -1)
    if rows[1] is not None:
        sample = tl.where(tl.load(rows[1] + row, row < rows[2], -1) < CLASSES, sample, -1)
    return tl.where(sample < rows[3], sample, -1)


@kernel("index", "labels", "mask", "batch", "size")
def note_rows(
    index: tl.tensor,
    labels: tl.tensor,
    mask: tl.tensor,
    last_rows: tl.tensor,
    batch: tl.int64,
    size: tl.int64,
    CLEAR: tl.constexpr,
    CLASSES: tl.constexpr,
) -> None:
    """The largest row wins whatever the order of the programs, so the result never varies."""
    row = tl.program_id(0).to(tl.int64) * _NOTED_ROWS + tl.arange(0, _NOTED_ROWS)
    sample = _sample_of((index, labels, batch, size, mask), row, CLASSES)
    if CLEAR:
        tl.store(last_rows + sample, 0, sample >= 0)
    else:
        tl.atomic_max(last_rows + sample, row, sample >= 0, sem="relaxed")


@kernel(
    *("index", "labels", "mask", "counts", "supervised_weight", "unsupervised_weight"),
    *("parts", "batch", "size"),
)
def update_rows(
    logits: tl.tensor,
    strides: tl.tuple,
    index: tl.tensor,
    labels: tl.tensor,
    mask: tl.tensor,
    averages: tl.tensor,
    counts: tl.tensor,
    last_rows: tl.tensor,
    tallies: tl.tensor,
    saved: tl.tensor,
    out: tl.tuple,
    supervised_weight: tl.tensor,
    unsupervised_weight: tl.tensor,
    added: tl.float64,
    log_momentum: tl.float64,
    parts: tl.int64,
    batch: tl.int64,
    size: tl.int64,
    OF_LOGITS: tl.constexpr,
    T: tl.constexpr,
) -> None:
    """z̃ += (1 − α) / (1 − α^t) · (z − z̃), where that is finite.

    Given tallies, one more program finishes the loss, which saves that a launch.
    """
    number = tl.program_id(0)
    if tallies is not None:
        if number == 0:
            weights = supervised_weight, unsupervised_weight
            write_terms(add_tallies(tallies, parts), saved, out, weights, 1)
            return
        number -= 1
    tile, row, _ = tile_at(number, batch, 1, T)
    sample = _sample_of((index, labels, batch, size, mask), row, T.classes)
    if last_rows is not None:
        updates = tl.load(last_rows + sample, sample >= 0, -1) == row
    else:
        repeats = tl.full((1, T.rows, _SCANNED_ROWS), 0, tl.int32)
        first = number.to(tl.int64) * T.rows
        while first < batch:
            other = first + tl.arange(0, _SCANNED_ROWS)[None, None, :]
            is_same = _sample_of((index, labels, batch, size, mask), other, T.classes) == sample
            repeats |= (is_same & (other > row)).to(tl.int32)
            first += _SCANNED_ROWS
        updates = (sample >= 0) & (tl.max(repeats, 2, keep_dims=True) == 0)

    values = load(logits, strides, tile, updates, 0.0 if OF_LOGITS else float("-inf"), T)
    stored_at = stored_tile(tile, sample, T)
    stored = load(averages, None, stored_at, updates, 0.0, T)
    count = tl.load(counts + sample, updates, 0)
    if not OF_LOGITS:
        values = softmax(values, updates, T)[0]
    rate = tl.where(count == 0, 1.0, correction_at(count + 1, log_momentum) * added)
    stored = tl.fma(rate.to(tl.float32), values - stored, stored)
    is_accepted = updates & (row_sum(stored * 0.0, T) == 0)
    # Every thread of a row reads its count, and one of them writes it.
    tl.debug_barrier()
    store(averages, stored_at, is_accepted, stored)
    tl.store(counts + sample, count + 1, is_accepted)


def room_for_last_rows(call: Call) -> Tensor | None:
    """None for a batch that is small enough to scan."""
    return None if call.anchor.shape[0] <= _LONGEST_SCAN else torch.empty_like(call.counts)


def _note(call: Call, last_rows: Tensor, clear: bool) -> None:
    batch, classes = call.anchor.shape
    launch(
        note_rows,
        last_rows,
        divide_up(batch, _NOTED_ROWS.value),
        _NOTING_OPTIONS,
        *(
            call.index,
            call.labels,
            call.mask,
            last_rows,
            batch,
            last_rows.shape[0],
            clear,
            classes,
        ),
    )


def update_cleared(
    call: Call,
    last_rows: Tensor | None,
    to_finish: tuple[Tensor, Tensor, Losses] | None = None,
) -> None:
    """Update the state, given ``last_rows`` with 0 at every sample of the batch.

    ``to_finish`` holds a loss's tallies, and room for its ``saved`` and its terms.
    """
    logits, counts, momentum = call.anchor, call.counts, call.momentum
    if last_rows is not None:
        _note(call, last_rows, False)
    plan, strides, *_ = temporal_plan(call)
    launch(
        update_rows,
        logits,
        plan.tiles + (to_finish is not None),
        plan.options,
        *(logits, strides[0], call.index, call.labels, call.mask),
        *(call.averages, counts, last_rows),
        *(to_finish or (None, None, None)),
        *numbers(call.supervised_weight, call.unsupervised_weight),
        *(1.0 - momentum, log_of(momentum), plan.parts, logits.shape[0], counts.shape[0]),
        *(bool(call.of_logits), plan.tiling),
    )


def ensemble_update(call: Call) -> None:
    last_rows = room_for_last_rows(call)
    if last_rows is not None:
        _note(call, last_rows, True)
    update_cleared(call, last_rows)
