"""Rows that are too long for registers, which pass through a tile once for each dependent sum.

A `row` is `(views, strides, tile, is_counted, the second view's center or None)`. A loss is a
function of ln p and ln t, the two views' log-softmax. Its `TERMS` gives, for a block of classes:
the losses, p, their derivatives by ln p, t, their derivatives by ln t, and one more value to sum.
"""

import triton
import triton.language as tl

from fuzzykernels.backends.triton.blocks.softmax import LOWEST, exp, load_scores
from fuzzykernels.backends.triton.blocks.tiles import row_max, row_sum, store


@triton.jit
def block_at(tile: tl.tuple, first: tl.tensor, T: tl.constexpr) -> tl.tuple:
    column = tile[2] + first
    return tile[0], tile[1], column, tile[3] + first, column < T.classes


@triton.jit
def centred(logits: tl.tensor, center: tl.tensor, column: tl.tensor, T: tl.constexpr) -> tl.tensor:
    if center is not None:
        logits -= tl.load(center + column, column < T.classes, 0.0)
    return logits


@triton.jit
def read(
    row: tl.tuple, VIEW: tl.constexpr, block: tl.tuple, LOGITS: tl.constexpr, T: tl.constexpr
) -> tl.tensor:
    scores = load_scores(row[0][VIEW], row[1][VIEW], block, row[3], LOGITS, T)
    if VIEW == 1:
        scores = centred(scores, row[4], block[2], T)
    return scores


@triton.jit
def normaliser(
    row: tl.tuple, VIEW: tl.constexpr, sharpness: tl.tensor, without: tl.tensor, T: tl.constexpr
) -> tl.tuple:
    """The largest logit, the sharpness, the exponentials' sum, and the first of the top classes.

    The sum follows the largest logit so far. The class `without` is left out.
    """
    largest, top = tl.full((1, T.rows, 1), LOWEST, tl.float32), tl.full((1, T.rows, 1), 0, tl.int32)
    total = tl.full((1, T.rows, 1), 0, tl.float64)
    for first in range(0, T.classes, T.chunks * T.width):
        block = block_at(row[2], first, T)
        logits = tl.where(block[2] == without, float("-inf"), read(row, VIEW, block, True, T))
        new = tl.maximum(largest, row_max(logits, T))
        leader = -row_max(tl.where(logits == new, -block[2].to(tl.float32), LOWEST), T)
        top = tl.where(new > largest, leader.to(tl.int32), top)
        total *= exp((largest - new) * sharpness)
        total += row_sum(exp((logits - new) * sharpness), T)
        largest = new
    return largest, sharpness, total.to(tl.float32), top


@triton.jit
def softmax_of(logits: tl.tensor, normalised: tl.tuple) -> tl.tuple:
    """The probabilities, and their logarithms less that of the largest."""
    below = (logits - normalised[0]) * normalised[1]
    return exp(below) * tl.div_rn(1.0, normalised[2]), below


@triton.jit
def sum_terms(
    TERMS: tl.constexpr, HOW: tl.constexpr, row: tl.tuple, facts: tl.tuple, T: tl.constexpr
) -> tl.tuple:
    """The sums of the losses, of both derivatives, and of the last term."""
    loss = tl.full((1, T.rows, 1), 0, tl.float64)
    by_p, by_t, last = loss, loss, loss
    for first in range(0, T.classes, T.chunks * T.width):
        terms = TERMS(HOW, row, block_at(row[2], first, T), facts, T)
        loss, by_p = loss + row_sum(terms[0], T), by_p + row_sum(terms[2], T)
        by_t, last = by_t + row_sum(terms[4], T), last + row_sum(terms[5], T)
    return loss.to(tl.float32), by_p.to(tl.float32), by_t.to(tl.float32), last.to(tl.float32)


@triton.jit
def write_gradients(
    TERMS: tl.constexpr,
    HOW: tl.constexpr,
    row: tl.tuple,
    facts: tl.tuple,
    sums: tl.tuple,
    out: tl.tuple,
    slopes: tl.tuple,
    T: tl.constexpr,
) -> None:
    """A derivative g by ln p is g − p Σ g by the logits. `out` is gradients and `is_present`."""
    if out[0][0] is not None or out[0][1] is not None:
        for first in range(0, T.classes, T.chunks * T.width):
            block = block_at(row[2], first, T)
            terms = TERMS(HOW, row, block, facts, T)
            for n in tl.static_range(2):
                if out[0][n] is not None:
                    gradient = slopes[n] * (terms[2 * n + 2] - terms[2 * n + 1] * sums[n + 1])
                    store(out[0][n], block, out[1], tl.where(slopes[n] == 0, 0.0, gradient))
