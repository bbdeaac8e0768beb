"""The number of rows in a mask, or with a label, for a gradient that the forward pass writes.

In a small batch every program counts for itself. A large one gets a launch that counts in parts.
"""

import triton
import triton.language as tl
from torch import Tensor

from fuzzykernels.backends.triton.launching import kernel, launch

_LONGEST_INLINE = 512
_PARTS = 32
_OPTIONS = {"num_warps": 8}

_INLINE_ROWS, _ALL_PARTS = tl.constexpr(_LONGEST_INLINE), tl.constexpr(_PARTS)
_ROWS_AT_ONCE = tl.constexpr(2048)


@triton.jit
def _count(marks: tl.tensor, row: tl.tensor, batch: tl.tensor) -> tl.tensor:
    if marks.dtype.element_ty == tl.int64:
        is_counted = tl.load(marks + row, row < batch, -1) >= 0
    else:
        is_counted = tl.load(marks + row, row < batch, 0) != 0
    return tl.sum(is_counted.to(tl.int32))


@kernel("marks", "batch")
def count_rows(marks: tl.tensor, partial_counts: tl.tensor, batch: tl.int64) -> None:
    count, first = tl.full((), 0, tl.int64), tl.program_id(0).to(tl.int64) * _ROWS_AT_ONCE
    while first < batch:
        count += _count(marks, first + tl.arange(0, _ROWS_AT_ONCE), batch)
        first += _ALL_PARTS * _ROWS_AT_ONCE
    tl.store(partial_counts + tl.program_id(0), count)


@triton.jit
def counted_rows(marks: tl.tensor, partial_counts: tl.tensor, batch: tl.tensor) -> tl.tensor:
    """In float64. `marks` is a mask, labels, or None if every row counts."""
    if marks is None:
        count = batch.to(tl.float64)
    elif batch <= _INLINE_ROWS:
        count = _count(marks, tl.arange(0, _INLINE_ROWS), batch).to(tl.float64)
    else:
        count = tl.sum(tl.load(partial_counts + tl.arange(0, _ALL_PARTS)))
    return count


def partial_counts_of(marks: Tensor | None, tallies: Tensor) -> Tensor:
    """What `counted_rows` needs. If that is nothing, ``tallies`` stands in, so that one compiled
    kernel serves every batch."""
    if marks is None or (batch := marks.shape[0]) <= _LONGEST_INLINE:
        return tallies
    partial_counts = tallies.new_empty(_PARTS)
    launch(count_rows, marks, _PARTS, _OPTIONS, marks, partial_counts, batch)
    return partial_counts
