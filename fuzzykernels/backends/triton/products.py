"""Products with a narrow joint, in full float32, for a program that has one head.

Triton's tensors have sides that are powers of two, so the classes are a low and a high block.
"""

import triton
import triton.language as tl

from fuzzykernels.backends.interface import SAVED_HEADER
from fuzzykernels.backends.triton.plans import DOT_DEPTH
from fuzzykernels.backends.triton.tiles import columns, without_padding

_HEADER, _DEPTH = tl.constexpr(SAVED_HEADER), tl.constexpr(DOT_DEPTH)


@triton.jit
def _add_product(sums: tl.tensor, left: tl.tensor, right: tl.tensor) -> tl.tensor:
    return tl.dot(left, right, sums, input_precision="ieee")


@triton.jit
def own_scratch(scratch: tl.tensor, tiles: tl.tensor, T: tl.constexpr) -> tl.tensor:
    """Each program has room for as many tiles as any takes: (tiles, rows, 2, low + high)."""
    rounds = (tiles + tl.num_programs(0) - 1) // tl.num_programs(0)
    return scratch + tl.program_id(0) * rounds * (T.rows * 2 * (T.low + T.high))


@triton.jit
def stage(
    scratch: tl.tensor, taken: tl.tensor, p: tl.tensor, q: tl.tensor, T: tl.constexpr
) -> None:
    """Leave a tile's probabilities for `sum_joint`, padded with 0."""
    PITCH: tl.constexpr = T.low + T.high
    column = columns(T)
    at = scratch + (taken * T.rows + tl.arange(0, T.rows)[None, :, None]) * (2 * PITCH) + column
    tl.store(at, without_padding(p, 0.0, T), column < PITCH)
    tl.store(at + PITCH, without_padding(q, 0.0, T), column < PITCH)


@triton.jit
def _store_block(
    joint: tl.tensor, i: tl.tensor, j: tl.tensor, block: tl.tensor, T: tl.constexpr
) -> None:
    i, j = i[:, None], j[None, :]
    tl.store(joint + i * T.classes + j, 0.5 * block, (i < T.classes) & (j < T.classes))


@triton.jit
def sum_joint(scratch: tl.tensor, joints: tl.tensor, taken: tl.tensor, T: tl.constexpr) -> None:
    """Write this program's part of (J + Jᵀ) / 2, from the `taken` tiles that it has staged.

    Only J + Jᵀ matters. Transposing here lets the next step read every part along its rows.
    """
    PITCH: tl.constexpr = T.low + T.high
    low, lows = tl.arange(0, T.low), tl.full((T.low, T.low), 0, tl.float32)
    if T.high > 0:
        high, highs = T.low + tl.arange(0, T.high), tl.full((T.high, T.high), 0, tl.float32)
        mixed = tl.full((T.low, T.high), 0, tl.float32)
    for first in tl.range(0, taken * T.rows, _DEPTH, num_stages=3):
        at = scratch + (first + tl.arange(0, _DEPTH)[:, None]) * (2 * PITCH)
        p_low, q_low = tl.trans(tl.load(at + low)), tl.load(at + PITCH + low)
        lows = _add_product(lows, p_low, q_low)
        if T.high > 0:
            p_high, q_high = tl.load(at + high), tl.load(at + PITCH + high)
            mixed = _add_product(_add_product(mixed, p_low, q_high), tl.trans(q_low), p_high)
            highs = _add_product(highs, tl.trans(p_high), q_high)
    joint = joints + tl.program_id(0).to(tl.int64) * (T.classes * T.classes)
    _store_block(joint, low, low, lows + tl.trans(lows), T)
    if T.high > 0:
        _store_block(joint, low, high, mixed, T)
        _store_block(joint, high, low, tl.trans(mixed), T)
        _store_block(joint, high, high, highs + tl.trans(highs), T)


@triton.jit
def _in_slices(values: tl.tensor, SLICE: tl.constexpr, T: tl.constexpr) -> tl.tensor:
    """A tile as (rows, slices, SLICE). No value leaves its register."""
    by_rows = tl.permute(without_padding(values, 0.0, T), (1, 0, 2))
    return tl.reshape(by_rows, (T.rows, T.chunks * T.width // SLICE, SLICE))


@triton.jit
def _as_tile(low: tl.tensor, high: tl.tensor, T: tl.constexpr) -> tl.tensor:
    """Two blocks of columns side by side. The high one repeats to fill the padding."""
    if T.high > 0:
        high = tl.broadcast_to(high[:, None, :], (T.rows, T.low // T.high, T.high))
        low = tl.permute(tl.join(low, tl.reshape(high, (T.rows, T.low))), (0, 2, 1))
    return tl.permute(tl.reshape(low, (T.rows, T.chunks, T.width)), (1, 0, 2))


@triton.jit
def times_coupling(
    p: tl.tensor, q: tl.tensor, saved: tl.tensor, head: tl.tensor, T: tl.constexpr
) -> tl.tuple:
    """Two tiles of probabilities, each times the head's coupling matrix."""
    SLICE: tl.constexpr = T.width if T.width > _DEPTH else _DEPTH
    p, q = _in_slices(p, SLICE, T), _in_slices(q, SLICE, T)
    slices = tl.arange(0, T.chunks * T.width // SLICE)[None, :, None]
    low, p_low = tl.arange(0, T.low)[None, :], tl.full((T.rows, T.low), 0, tl.float32)
    q_low, p_high, q_high = p_low, p_low, p_low
    if T.high > 0:
        high = T.low + tl.arange(0, T.high)[None, :]
        p_high = tl.full((T.rows, T.high), 0, tl.float32)
        q_high = p_high
    coupling = saved + _HEADER + head * (T.classes * T.classes)
    for step in tl.range(0, (T.classes + SLICE - 1) // SLICE, num_stages=3):
        # Triton cannot index a tensor, so a slice is picked out by a sum.
        p_slice = tl.sum(tl.where(slices == step, p, 0.0), 1)
        q_slice = tl.sum(tl.where(slices == step, q, 0.0), 1)
        i = step * SLICE + tl.arange(0, SLICE)[:, None]
        block = tl.load(coupling + i * T.classes + low, (i < T.classes) & (low < T.classes), 0.0)
        p_low, q_low = _add_product(p_low, p_slice, block), _add_product(q_low, q_slice, block)
        if T.high > 0:
            inside = (i < T.classes) & (high < T.classes)
            block = tl.load(coupling + i * T.classes + high, inside, 0.0)
            p_high = _add_product(p_high, p_slice, block)
            q_high = _add_product(q_high, q_slice, block)
    return _as_tile(p_low, p_high, T), _as_tile(q_low, q_high, T)
