"""A tile is some whole rows in registers, shaped as ``plans.Tiling`` says. Here it meets memory.

A value that a row has once, such as its label, has the shape (1, rows, 1). Which chunks are all
padding is known to the compiler. They reach no sum and no store, so their code is dropped.
"""

import triton
import triton.language as tl

from fuzzykernels.backends.triton.launching import is_interpreted, stride
from fuzzykernels.backends.triton.plans import WIDEST_ROW

WIDEST, _IS_INTERPRETED = tl.constexpr(WIDEST_ROW), tl.constexpr(is_interpreted)


@triton.jit
def columns(T: tl.constexpr) -> tl.tensor:
    return tl.arange(0, T.chunks)[:, None, None] * T.width + tl.arange(0, T.width)[None, None, :]


@triton.jit
def offsets(of_rows: tl.tensor, of_columns: tl.tensor, T: tl.constexpr) -> tl.tensor:
    """Their sum, with hints that give it the layout of its plan on every Triton.

    Triton deals out lanes to the axes in order of contiguity, and its releases break ties
    differently. So the axes get distinct ones, and the alignment alone limits a lane's vector.
    """
    offset = of_rows + of_columns
    VECTOR: tl.constexpr = T.vector
    LENGTH: tl.constexpr = VECTOR if VECTOR > 4 else 4
    if T.planes:
        offset = tl.max_contiguous(offset, [1, 4, 2])
    else:
        offset = tl.max_contiguous(offset, [1, 2, LENGTH])
    return tl.multiple_of(offset, [1, 1, VECTOR])


@triton.jit
def count_tiles(batch: tl.tensor, images: tl.tensor, T: tl.constexpr) -> tl.tensor:
    if T.planes:
        tiles = (batch.to(tl.int64) + (T.rows - 1)) // T.rows * images
    elif T.low > 0:
        tiles = (batch.to(tl.int64) + (T.rows - 1)) // T.rows * T.heads
    else:
        tiles = (batch.to(tl.int64) * T.heads + (T.rows - 1)) // T.rows
    return tiles


@triton.jit
def tile_at(number: tl.tensor, batch: tl.tensor, images: tl.tensor, T: tl.constexpr) -> tl.tuple:
    """What `load` and `store` need to know of a tile, then where its rows' labels and mask lie, and
    which rows exist.

    With a narrow joint a tile has one head. Neighbouring tiles are neighbours in memory either way.
    """
    within, column = tl.arange(0, T.rows)[None, :, None], columns(T)
    if T.planes:
        head, row = number % images, (number // images).to(tl.int64) * T.rows + within
        entry, is_present = head * batch.to(tl.int64) + row, row < batch
        offset = offsets(
            head * T.classes * batch.to(tl.int64) + row, column * batch.to(tl.int64), T
        )
    else:
        if T.low > 0:
            row, head = (number // T.heads).to(tl.int64) * T.rows + within, number % T.heads
            item, is_present = row * T.heads + head, row < batch
        else:
            item = number.to(tl.int64) * T.rows + within
            row, head = item // T.heads, item % T.heads
            is_present = item < batch.to(tl.int64) * T.heads
        entry, offset = row, offsets(item * T.classes, column, T)
    return (row, head, column, offset, column < T.classes), entry, is_present


@triton.jit
def item_of(tile: tl.tuple, entry: tl.tensor, T: tl.constexpr) -> tl.tensor:
    """Where the losses of a tile's rows go."""
    return entry if T.planes else entry * T.heads + tile[1]


@triton.jit
def in_mask(mask: tl.tensor, entry: tl.tensor, is_present: tl.tensor) -> tl.tensor:
    return is_present if mask is None else tl.load(mask + entry, is_present, 0) != 0


@triton.jit
def weight_at(
    mask: tl.tensor, sample_weight: tl.tensor, entry: tl.tensor, is_present: tl.tensor
) -> tl.tensor:
    """0 for a row that is absent or outside the mask."""
    is_counted = in_mask(mask, entry, is_present)
    weight = is_counted.to(tl.float32)
    if sample_weight is not None:
        weight = tl.load(sample_weight + entry, is_counted, 0.0)
    return weight


@triton.jit
def load(
    view: tl.tensor,
    strides: tl.tuple,
    tile: tl.tuple,
    wanted: tl.tensor,
    padding: tl.constexpr,
    T: tl.constexpr,
) -> tl.tensor:
    """A tile in float32. A row that is not wanted is never read, and is all padding."""
    row, head, column, offset, is_class = tile
    if strides is not None:
        start, along = (
            row * stride(strides, 0) + head * stride(strides, 1),
            column * stride(strides, 2),
        )
        offset = start + along if T is None else offsets(start, along, T)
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
def nothing() -> tl.tensor:
    """−0, which Triton has no literal for. Adding it takes no instruction, as adding 0 does."""
    return tl.full((), -(2**31), tl.int32).to(tl.float32, bitcast=True)


@triton.jit
def without_padding(values: tl.tensor, neutral: tl.tensor, T: tl.constexpr) -> tl.tensor:
    """Replace the chunks that are all padding by a constant."""
    USED: tl.constexpr = (T.classes + T.width - 1) // T.width
    if T.chunks > USED:
        values = tl.where(tl.arange(0, T.chunks)[:, None, None] < USED, values, neutral)
    return values


@triton.jit
def row_sum(values: tl.tensor, T: tl.constexpr) -> tl.tensor:
    values = without_padding(values, nothing(), T)
    return tl.sum(tl.sum(values, 0, keep_dims=True), 2, keep_dims=True)


@triton.jit
def row_max(values: tl.tensor, T: tl.constexpr) -> tl.tensor:
    """Skips NaN, which still reaches every sum that follows."""
    values = without_padding(values, float("-inf"), T)
    return tl.max(tl.max(values, 0, keep_dims=True), 2, keep_dims=True)
