"""Products with the joint, in full float32, for a program that has one head.

A product over a whole wide tile would not fit in registers, and would multiply its padding too.
Triton cannot slice a tile, so a slice is loaded again, from the cache that the tile just filled.
"""

import triton
import triton.language as tl

from fuzzykernels.backends.interface import SAVED_HEADER
from fuzzykernels.backends.triton.softmax import load_scores
from fuzzykernels.backends.triton.tiles import tile_of

_HEADER = tl.constexpr(SAVED_HEADER)


@triton.jit
def load_slice(
    view: tl.tensor,
    strides: tl.tuple,
    normaliser: tl.tuple,
    rows: tl.tuple,
    classes: tl.tensor,
    HEADS: tl.constexpr,
    CLASSES: tl.constexpr,
) -> tl.tensor:
    """The probabilities of some classes. `normaliser` is None if the view already holds them."""
    row, head, wanted = rows
    tile = tile_of(row, head, classes[None, :], HEADS, CLASSES)
    values = load_scores(view, strides, tile, wanted, normaliser is not None)
    if normaliser is not None:
        values = tl.exp(values - normaliser[0]) * normaliser[1]
    return values


@triton.jit
def add_product(sums: tl.tensor, left: tl.tensor, right: tl.tensor) -> tl.tensor:
    return tl.dot(left, right, sums, input_precision="ieee")


@triton.jit
def store_block(
    joint: tl.tensor, i: tl.tensor, j: tl.tensor, block: tl.tensor, CLASSES: tl.constexpr
) -> None:
    """Write half of a block of J + Jᵀ."""
    i, j = i[:, None], j[None, :]
    tl.store(joint + i * CLASSES + j, 0.5 * block, (i < CLASSES) & (j < CLASSES))


@triton.jit
def load_coupling(
    saved: tl.tensor, head: tl.tensor, i: tl.tensor, j: tl.tensor, CLASSES: tl.constexpr
) -> tl.tensor:
    coupling = saved + _HEADER + head * (CLASSES * CLASSES)
    return tl.load(coupling + i * CLASSES + j, (i < CLASSES) & (j < CLASSES), 0.0)
