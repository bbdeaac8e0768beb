"""Products with a narrow joint, at the accuracy of float32, for a program that has one head.

Past 16 classes they run on tensor cores, which read 11 bits of a factor (TF32). So each factor is
split into those and the rest, and three products stand for one.

Triton's tensors have sides that are powers of two, so the classes are a low and a high block.
"""

import triton
import triton.language as tl

from fuzzykernels.backends.interface import SAVED_HEADER
from fuzzykernels.backends.triton.blocks.tiles import columns, nothing, offsets, without_padding
from fuzzykernels.backends.triton.plans import DOT_DEPTH

_HEADER, _DEPTH = tl.constexpr(SAVED_HEADER), tl.constexpr(DOT_DEPTH)


@triton.jit
def _split(x: tl.tensor) -> tl.tuple:
    high = ((x.to(tl.int32, bitcast=True) + 0x1000) & -0x2000).to(tl.float32, bitcast=True)
    return high, x - high


@triton.jit
def _add_product(sums: tl.tensor, left: tl.tensor, right: tl.tensor, T: tl.constexpr) -> tl.tensor:
    if T.low > _DEPTH:
        left, left_rest = _split(left)
        right, right_rest = _split(right)
        sums = tl.dot(left_rest, right, sums, input_precision="tf32")
        sums = tl.dot(left, right_rest, sums, input_precision="tf32")
        sums = tl.dot(left, right, sums, input_precision="tf32")
    else:
        sums = tl.dot(left, right, sums, input_precision="ieee")
    return sums


@triton.jit
def _add_rows(sums: tl.tensor, p: tl.tensor, q: tl.tensor, T: tl.constexpr) -> tl.tensor:
    """Tensor cores round their sums toward zero, so a long sum is kept outside them."""
    if T.low > _DEPTH:
        sums += _add_product(tl.zeros_like(sums), tl.trans(p), q, T)
    else:
        sums = _add_product(sums, tl.trans(p), q, T)
    return sums


@triton.jit
def _slice(
    values: tl.tensor, FIRST: tl.constexpr, SIZE: tl.constexpr, T: tl.constexpr
) -> tl.tensor:
    """Some classes of a tile, as (rows, SIZE).

    Triton cannot index a tensor. A sum picks the slice out, and compiles to nothing.
    """
    SLICES: tl.constexpr = T.chunks * T.width // SIZE
    by_rows = tl.permute(without_padding(values, nothing(), T), (1, 0, 2))
    is_wanted = tl.arange(0, SLICES)[None, :, None] == FIRST // SIZE
    return tl.sum(tl.where(is_wanted, tl.reshape(by_rows, (T.rows, SLICES, SIZE)), nothing()), 1)


@triton.jit
def empty_joint(T: tl.constexpr) -> tl.tuple:
    """The blocks low × low, low × high and high × high of a joint. One block has two stand-ins."""
    HIGH: tl.constexpr = T.high if T.high > 0 else 1
    return (
        tl.full((T.low, T.low), 0, tl.float32),
        tl.full((T.low, HIGH), 0, tl.float32),
        tl.full((HIGH, HIGH), 0, tl.float32),
    )


@triton.jit
def add_to_joint(joint: tl.tuple, p: tl.tensor, q: tl.tensor, T: tl.constexpr) -> tl.tuple:
    """Add pᵀq. Only J + Jᵀ matters, so the block high × low is added to its mirror image."""
    lows, mixed, highs = joint
    # All slices come before any transpose. Else Triton reads a whole factor into registers early.
    p_low, q_low = _slice(p, 0, T.low, T), _slice(q, 0, T.low, T)
    if T.high > 0:
        p_high, q_high = _slice(p, T.low, T.high, T), _slice(q, T.low, T.high, T)
    lows = _add_rows(lows, p_low, q_low, T)
    if T.high > 0:
        mixed = _add_rows(mixed, p_low, q_high, T)
        mixed = _add_rows(mixed, q_low, p_high, T)
        highs = _add_rows(highs, p_high, q_high, T)
    return lows, mixed, highs


@triton.jit
def _store_block(
    joint: tl.tensor, i: tl.tensor, j: tl.tensor, block: tl.tensor, T: tl.constexpr
) -> None:
    i, j = i[:, None], j[None, :]
    tl.store(joint + i * T.classes + j, 0.5 * block, (i < T.classes) & (j < T.classes))


@triton.jit
def store_joint(joints: tl.tensor, joint: tl.tuple, T: tl.constexpr) -> None:
    """Write this program's part of (J + Jᵀ) / 2, so that the next step reads only along rows."""
    lows, mixed, highs = joint
    own, low = joints + tl.program_id(0).to(tl.int64) * (T.classes * T.classes), tl.arange(0, T.low)
    _store_block(own, low, low, lows + tl.trans(lows), T)
    if T.high > 0:
        high = T.low + tl.arange(0, T.high)
        _store_block(own, low, high, mixed, T)
        _store_block(own, high, low, tl.trans(mixed), T)
        _store_block(own, high, high, highs + tl.trans(highs), T)


@triton.jit
def _stacked(p: tl.tensor, q: tl.tensor) -> tl.tensor:
    """Eight rows of each in turn, with every 8 classes in the order 0, 2, 4, 6, 1, 3, 5, 7. Where a
    row has four lanes of two classes, each lane then holds what a tensor core wants of it."""
    ROWS: tl.constexpr = p.shape[0]
    both = tl.reshape(tl.join(p, q), (ROWS // 8, 8, _DEPTH // 8, 4, 2, 2))
    return tl.reshape(tl.permute(both, (0, 5, 1, 2, 4, 3)), (2 * ROWS, _DEPTH))


@triton.jit
def _unstacked(both: tl.tensor) -> tl.tuple:
    ROWS: tl.constexpr = both.shape[0] // 2
    pairs = tl.permute(tl.reshape(both, (ROWS // 8, 2, 8, both.shape[1])), (0, 2, 3, 1))
    return tl.split(tl.reshape(pairs, (ROWS, both.shape[1], 2)))


@triton.jit
def _as_tile(low: tl.tensor, high: tl.tensor, anywhere: tl.tensor, T: tl.constexpr) -> tl.tensor:
    """Two blocks of columns side by side. The high one repeats to fill the padding."""
    if T.high > 0:
        high = tl.broadcast_to(high[:, None, :], (T.rows, T.low // T.high, T.high))
        low = tl.permute(tl.join(low, tl.reshape(high, (T.rows, T.low))), (0, 2, 1))
    values = tl.permute(tl.reshape(low, (T.rows, T.chunks, T.width)), (1, 0, 2))
    # This load reads nothing, but gives the values the layout of a loaded tile. Triton would keep
    # the product's for all that follows, where sums along a row cross warps and padding is live.
    column = columns(T)
    at = tl.arange(0, T.rows)[None, :, None] * T.classes
    return tl.load(anywhere + offsets(at, column, T), column < 0, values)


@triton.jit
def _load_coupling(coupling: tl.tensor, FIRST: tl.constexpr, T: tl.constexpr) -> tl.tuple:
    """Some rows of a coupling matrix, in the order of `_stacked`, as a low and a high block."""
    n = tl.arange(0, _DEPTH)[:, None]
    i, low = FIRST + n // 8 * 8 + n % 4 * 2 + n // 4 % 2, tl.arange(0, T.low)[None, :]
    rows, is_row = coupling + i * T.classes, i < T.classes
    lows = tl.load(rows + low, is_row & (low < T.classes), 0.0)
    highs = lows
    if T.high > 0:
        high = T.low + tl.arange(0, T.high)[None, :]
        highs = tl.load(rows + high, is_row & (high < T.classes), 0.0)
    return lows, highs


@triton.jit
def times_coupling(
    p: tl.tensor, q: tl.tensor, saved: tl.tensor, head: tl.tensor, T: tl.constexpr
) -> tl.tuple:
    """Two tiles of probabilities, each times the head's coupling matrix."""
    lows = tl.full((2 * T.rows, T.low), 0, tl.float32)
    highs = tl.full((2 * T.rows, T.high), 0, tl.float32) if T.high > 0 else lows
    coupling = saved + _HEADER + head * (T.classes * T.classes)
    upcoming = _load_coupling(coupling, 0, T)
    for first in tl.static_range(0, tl.constexpr(T.classes), _DEPTH):
        blocks = upcoming
        if first + _DEPTH < T.classes:
            upcoming = _load_coupling(coupling, first + _DEPTH, T)
        both = _stacked(_slice(p, first, _DEPTH, T), _slice(q, first, _DEPTH, T))
        lows = _add_product(lows, both, blocks[0], T)
        if T.high > 0:
            highs = _add_product(highs, both, blocks[1], T)
    p_low, q_low = _unstacked(lows)
    p_high, q_high = _unstacked(highs)
    return _as_tile(p_low, p_high, saved, T), _as_tile(q_low, q_high, saved, T)
