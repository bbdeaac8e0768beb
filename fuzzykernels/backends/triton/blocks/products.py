"""Products with a narrow joint, in full float32, for a program that has one head.

Triton's tensors have sides that are powers of two, so the classes are a low and a high block.
"""

import triton
import triton.language as tl

from fuzzykernels.backends.interface import SAVED_HEADER
from fuzzykernels.backends.triton.blocks.tiles import columns, nothing, without_padding
from fuzzykernels.backends.triton.plans import DOT_DEPTH

_HEADER, _DEPTH = tl.constexpr(SAVED_HEADER), tl.constexpr(DOT_DEPTH)


@triton.jit
def _add_product(sums: tl.tensor, left: tl.tensor, right: tl.tensor) -> tl.tensor:
    return tl.dot(left, right, sums, input_precision="ieee")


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
    lows = _add_product(lows, tl.trans(p_low), q_low)
    if T.high > 0:
        mixed = _add_product(mixed, tl.trans(p_low), q_high)
        mixed = _add_product(mixed, tl.trans(q_low), p_high)
        highs = _add_product(highs, tl.trans(p_high), q_high)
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
def _alternate_rows(both: tl.tensor) -> tl.tuple:
    pairs = tl.reshape(both, (both.shape[0] // 2, 2, both.shape[1]))
    return tl.split(tl.permute(pairs, (0, 2, 1)))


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
    at = tl.arange(0, T.rows)[None, :, None] * T.classes + column
    return tl.load(anywhere + at, column < 0, values)


@triton.jit
def _load_coupling(coupling: tl.tensor, FIRST: tl.constexpr, T: tl.constexpr) -> tl.tuple:
    """Some rows of a coupling matrix, as a low and a high block."""
    i, low = FIRST + tl.arange(0, _DEPTH)[:, None], tl.arange(0, T.low)[None, :]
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
        both = tl.join(_slice(p, first, _DEPTH, T), _slice(q, first, _DEPTH, T))
        both = tl.reshape(tl.permute(both, (0, 2, 1)), (2 * T.rows, _DEPTH))
        lows = _add_product(lows, both, blocks[0])
        if T.high > 0:
            highs = _add_product(highs, both, blocks[1])
    p_low, q_low = _alternate_rows(lows)
    p_high, q_high = _alternate_rows(highs)
    return _as_tile(p_low, p_high, saved, T), _as_tile(q_low, q_high, saved, T)
