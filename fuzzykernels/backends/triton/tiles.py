"""A tile is some whole rows in registers, padded to a power of two. Here it meets memory.

A value that a row has once, such as its label, is a column of shape (ROWS, 1).
"""

import triton
import triton.language as tl

from fuzzykernels.backends.triton.launching import is_interpreted

_IS_INTERPRETED = tl.constexpr(is_interpreted)


@triton.jit
def numbers(block: tl.tensor, ROWS: tl.constexpr) -> tl.tensor:
    """The rows of a block. They are 64-bit, and so is every offset that comes from them."""
    return block.to(tl.int64) * ROWS + tl.arange(0, ROWS)[:, None]


@triton.jit
def rows_of(
    block: tl.tensor, ONE_HEAD: tl.constexpr, HEADS: tl.constexpr, ROWS: tl.constexpr
) -> tl.tuple:
    """A block's rows and heads. Neighbouring blocks are neighbours in memory either way."""
    if ONE_HEAD:
        row, head = numbers(block // HEADS, ROWS), (block % HEADS).to(tl.int64)
    else:
        item = numbers(block, ROWS)
        row, head = item // HEADS, item % HEADS
    return row, head


@triton.jit
def tile_of(
    row: tl.tensor, head: tl.tensor, column: tl.tensor, HEADS: tl.constexpr, CLASSES: tl.constexpr
) -> tl.tuple:
    """What `load` and `store` need to know of a tile."""
    return row, head, column, (row * HEADS + head) * CLASSES + column, column < CLASSES


@triton.jit
def load(
    view: tl.tensor, strides: tl.tuple, tile: tl.tuple, wanted: tl.tensor, padding: tl.constexpr
) -> tl.tensor:
    """A tile in float32. A row that is not wanted is never read, and is all padding."""
    row, head, column, offset, is_class = tile
    if strides is not None:
        offset = row * strides[0] + head * strides[1] + column.to(tl.int64) * strides[2]
    return tl.load(view + offset, wanted & is_class, padding).to(tl.float32)


@triton.jit
def store(out: tl.tensor, tile: tl.tuple, wanted: tl.tensor, values: tl.tensor) -> None:
    """Write float32 values to a contiguous tensor of any type."""
    if _IS_INTERPRETED and out.dtype.element_ty == tl.bfloat16:
        # The interpreter's own cast truncates, where a GPU rounds to the nearest even.
        bits = values.to(tl.uint32, bitcast=True)
        bits = tl.where(values == values, (bits + 0x7FFF + ((bits >> 16) & 1)) >> 16, 0x7FC0)
        values = bits.to(tl.uint16).to(tl.bfloat16, bitcast=True)
    tl.store(out + tile[3], values, wanted & tile[4])


@triton.jit
def row_sum(values: tl.tensor) -> tl.tensor:
    return tl.sum(values, 1, keep_dims=True)


@triton.jit
def row_max(values: tl.tensor) -> tl.tensor:
    """Skips NaN, which still reaches every sum that follows."""
    return tl.max(values, 1, keep_dims=True)
