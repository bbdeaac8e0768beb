"""Moves an ensemble's averages toward a batch. Of a sample's rows, only the last one does.

In a small batch a row looks through the rows after it. In a large one that would take quadratic
time, so each sample's last row is first noted in `last_rows`. Only the batch's own entries of it
are ever touched, so the size of the data set costs no time.
"""

import torch
import triton
import triton.language as tl
from torch import Tensor

from fuzzykernels.backends.interface import Memory
from fuzzykernels.backends.triton.launching import launch, strides_of
from fuzzykernels.backends.triton.moving_average import correction_at, log_of
from fuzzykernels.backends.triton.plans import divide_up, row_plan
from fuzzykernels.backends.triton.softmax import softmax
from fuzzykernels.backends.triton.tiles import load, numbers, row_max, row_sum, store, tile_of

_LONGEST_SCAN = 256
_NOTED_ROWS = 256


@triton.jit
def _sample_of(
    samples: tl.tensor,
    labels: tl.tensor,
    row: tl.tensor,
    batch: tl.tensor,
    size: tl.tensor,
    CLASSES: tl.constexpr,
) -> tl.tensor:
    """The sample that a row may update. Negative if its index or its label is out of range."""
    sample = tl.load(samples + row, row < batch, -1)
    if labels is not None:
        sample = tl.where(tl.load(labels + row, row < batch, -1) < CLASSES, sample, -1)
    return tl.where(sample < size, sample, -1)


@triton.jit(do_not_specialize=["batch", "size"])
def note_rows(
    samples: tl.tensor,
    labels: tl.tensor,
    last_rows: tl.tensor,
    batch: tl.int64,
    size: tl.int64,
    CLEAR: tl.constexpr,
    CLASSES: tl.constexpr,
    ROWS: tl.constexpr,
) -> None:
    """The largest row wins whatever the order of the programs, so the result never varies."""
    row = numbers(tl.program_id(0), ROWS)
    sample = _sample_of(samples, labels, row, batch, size, CLASSES)
    if CLEAR:
        tl.store(last_rows + sample, 0, sample >= 0)
    else:
        tl.atomic_max(last_rows + sample, row, sample >= 0, sem="relaxed")


@triton.jit(do_not_specialize=["batch", "size"])
def update_rows(
    logits: tl.tensor,
    strides: tl.tuple,
    labels: tl.tensor,
    averages: tl.tensor,
    counts: tl.tensor,
    samples: tl.tensor,
    last_rows: tl.tensor,
    added: tl.float64,
    log_momentum: tl.float64,
    batch: tl.int64,
    size: tl.int64,
    OF_LOGITS: tl.constexpr,
    CLASSES: tl.constexpr,
    ROWS: tl.constexpr,
    WIDTH: tl.constexpr,
) -> None:
    """z̃ += (1 − α) / (1 − α^t) · (z − z̃), where that is finite."""
    row, column = numbers(tl.program_id(0), ROWS), tl.arange(0, WIDTH)[None, :]
    sample = _sample_of(samples, labels, row, batch, size, CLASSES)
    if last_rows is not None:
        updates = tl.load(last_rows + sample, sample >= 0, -1) == row
    else:
        repeats = tl.full((ROWS, WIDTH), 0, tl.int32)
        first = tl.program_id(0).to(tl.int64) * ROWS
        while first < batch:
            other = first + column
            is_same = _sample_of(samples, labels, other, batch, size, CLASSES) == sample
            repeats |= (is_same & (other > row)).to(tl.int32)
            first += WIDTH
        updates = (sample >= 0) & (row_max(repeats) == 0)

    tile = tile_of(row, row * 0, column, 1, CLASSES)
    values = load(logits, strides, tile, updates, 0.0 if OF_LOGITS else float("-inf"))
    stored_tile = tile_of(sample, row * 0, column, 1, CLASSES)
    stored = load(averages, None, stored_tile, updates, 0.0)
    count = tl.load(counts + sample, updates, 0)
    if not OF_LOGITS:
        values = softmax(values, updates)[0]
    rate = tl.where(count == 0, 1.0, correction_at(count + 1, log_momentum) * added)
    stored += rate.to(tl.float32) * (values - stored)
    is_accepted = updates & (row_sum(stored * 0.0) == 0)
    # Every thread of a row reads its count, and one of them writes it.
    tl.debug_barrier()
    store(averages, stored_tile, is_accepted, stored)
    tl.store(counts + sample, count + 1, is_accepted)


def room_for_last_rows(logits: Tensor, memory: Memory) -> Tensor | None:
    """None for a batch that is small enough to scan."""
    return None if logits.shape[0] <= _LONGEST_SCAN else torch.empty_like(memory.counts)


def _note(
    logits: Tensor, labels: Tensor | None, memory: Memory, last_rows: Tensor, clear: bool
) -> None:
    batch, classes = logits.shape
    launch(
        note_rows,
        logits,
        divide_up(batch, _NOTED_ROWS),
        4,
        *(memory.samples, labels, last_rows, batch, last_rows.shape[0]),
        *(clear, classes, _NOTED_ROWS),
    )


def update_cleared(
    logits: Tensor, labels: Tensor | None, memory: Memory, last_rows: Tensor | None
) -> None:
    """Update the memory, given ``last_rows`` with 0 at every sample of the batch."""
    averages, counts, samples, momentum, of_logits = memory
    batch, classes = logits.shape
    if last_rows is not None:
        _note(logits, labels, memory, last_rows, False)
    plan = row_plan(batch, classes)
    launch(
        update_rows,
        logits,
        plan.mapping,
        plan.warps,
        *(logits, strides_of(logits), labels, averages, counts, samples, last_rows),
        *(1.0 - momentum, log_of(momentum), batch, counts.shape[0]),
        *(of_logits, classes, plan.rows, plan.width),
    )


def ensemble_update(logits: Tensor, memory: Memory) -> None:
    last_rows = room_for_last_rows(logits, memory)
    if last_rows is not None:
        _note(logits, None, memory, last_rows, True)
    update_cleared(logits, None, memory, last_rows)
