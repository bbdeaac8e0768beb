"""The divisors of a mean, for a gradient that the forward pass writes.

In a small batch every program counts for itself. A large one gets a launch that counts in parts.
"""

import triton
import triton.language as tl
from torch import Tensor

from fuzzykernels.backends.triton.launching import kernel, launch

_LONGEST_INLINE = 512
_PARTS = 128
_OPTIONS = {"num_warps": 8}

_INLINE_ROWS, _ALL_PARTS = tl.constexpr(_LONGEST_INLINE), tl.constexpr(_PARTS)
_ROWS_AT_ONCE = tl.constexpr(2048)


@triton.jit
def _count(marks: tl.tensor, mask: tl.tensor, entry: tl.tensor, entries: tl.tensor) -> tl.tuple:
    is_counted = entry < entries
    if mask is not None:
        is_counted = tl.load(mask + entry, is_counted, 0) != 0
    counted = tl.sum(is_counted.to(tl.int32)).to(tl.float64)
    if marks is None:
        marked = counted
    elif marks.dtype.element_ty == tl.int64:
        marked = tl.sum((tl.load(marks + entry, is_counted, -1) >= 0).to(tl.int32)).to(tl.float64)
    else:
        marked = tl.sum(tl.load(marks + entry, is_counted, 0.0).to(tl.float64))
    return marked, counted


@kernel("marks", "mask", "entries")
def count_rows(
    marks: tl.tensor, mask: tl.tensor, partial_counts: tl.tensor, entries: tl.int64
) -> None:
    marked, counted = tl.full((), 0, tl.float64), tl.full((), 0, tl.float64)
    first = tl.program_id(0).to(tl.int64) * _ROWS_AT_ONCE
    while first < entries:
        more = _count(marks, mask, first + tl.arange(0, _ROWS_AT_ONCE), entries)
        marked, counted = marked + more[0], counted + more[1]
        first += _ALL_PARTS * _ROWS_AT_ONCE
    tl.store(partial_counts + tl.program_id(0), marked)
    tl.store(partial_counts + _ALL_PARTS + tl.program_id(0), counted)


@triton.jit
def counted_rows(
    marks: tl.tensor, mask: tl.tensor, partial_counts: tl.tensor, entries: tl.tensor
) -> tl.tuple:
    """In float64, of the rows in the mask: those with a label or the sum of their weights,
    whichever `marks` holds, and their number."""
    marked = entries.to(tl.float64)
    counted = marked
    if marks is not None or mask is not None:
        if entries <= _INLINE_ROWS:
            marked, some = _count(marks, mask, tl.arange(0, _INLINE_ROWS), entries)
        else:
            part = partial_counts + tl.arange(0, _ALL_PARTS)
            marked, some = tl.sum(tl.load(part)), tl.sum(tl.load(part + _ALL_PARTS))
        if mask is not None:
            counted = some
    return marked, counted


def partial_counts_of(marks: Tensor | None, mask: Tensor | None, tallies: Tensor) -> Tensor:
    """What `counted_rows` needs. If that is nothing, ``tallies`` stands in, so that one compiled
    kernel serves every batch."""
    either = mask if marks is None else marks
    if either is None or (entries := either.numel()) <= _LONGEST_INLINE:
        return tallies
    partial_counts = tallies.new_empty(2 * _PARTS)
    launch(count_rows, tallies, _PARTS, _OPTIONS, marks, mask, partial_counts, entries)
    return partial_counts
