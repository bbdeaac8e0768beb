"""Inverse cross-entropy on a tile: −Σ p ln(1 − q), and its gradients.

Only a class that leads alone can have q > ½, so only that "top" class needs care, once a row. The
rest are measured from the second logit, so they never underflow together. A tie has no top class.
"""

import triton
import triton.language as tl

from fuzzykernels.backends.triton.blocks import streaming
from fuzzykernels.backends.triton.blocks.softmax import LOWEST, exp, reciprocal
from fuzzykernels.backends.triton.blocks.tiles import row_max, row_sum


@triton.jit
def _small_loss(q: tl.tensor) -> tl.tensor:
    """−ln(1 − q) for 0 ≤ q ≤ ½: a minimax polynomial, with a relative error of 1.6e-7."""
    tail = tl.fma(tl.fma(tl.fma(q, 1.16061246, -1.036165), q, 0.75161469), q, 0.0508241095)
    tail = tl.fma(tl.fma(tl.fma(tail, q, 0.269662857), q, 0.33212924), q, 0.500024617)
    return q * tl.fma(tail, q, 1.0)


@triton.jit
def _of_logits(p: tl.tensor, logits: tl.tensor, T: tl.constexpr) -> tl.tuple:
    first = row_max(logits, T)
    # A number, since a thread has only seven predicates.
    leads = (logits == first).to(tl.float32)
    is_alone = row_sum(leads, T) == 1
    others = tl.where(logits == tl.where(is_alone, first, float("nan")), float("-inf"), logits)
    second = row_max(others, T)
    exps = exp(others - tl.maximum(second, LOWEST))
    rest = row_sum(exps, T)
    top_p = tl.where(is_alone, row_sum(leads * p, T), 0.0)

    # first − first is NaN for an infinity, as softmax is.
    drop = exp(second - first) + (first - first)
    odds_against = drop * rest
    total = odds_against + is_alone.to(tl.float32)
    top_q, per_rest = tl.where(is_alone, reciprocal(total), 0.0), reciprocal(rest)
    # Where the top class has no weight, 0 · inf is 0.
    large_loss = tl.where(top_p > 0, (first - second) + tl.log(total * per_rest), 0.0)
    top_loss = tl.where(odds_against < 1, large_loss, _small_loss(top_q))

    # These are all 0 at the top class, whose values are added last.
    to_q = drop * reciprocal(total)
    q = exps * to_q
    by_p, w = _small_loss(q), p * q * reciprocal(1 - q)
    w_sum = row_sum(w, T)
    # A class's share of 1 − q_top is its share of `rest`.
    shared = to_q * w_sum + tl.where(rest > 0, per_rest, 0.0) * (top_p * top_q)
    return (
        row_sum(p * by_p, T) + top_p * top_loss,
        tl.fma(leads, top_loss, by_p),
        tl.fma(leads, top_q * (top_p - w_sum), tl.fma(exps, -shared, w)),
    )


@triton.jit
def _of_probabilities(p: tl.tensor, q: tl.tensor, T: tl.constexpr) -> tl.tuple:
    # The one infinity that p = 0 cancels.
    is_dropped = (p == 0) & (q == 1)
    by_p = tl.where((q >= 0) & (q <= 0.5), _small_loss(q), -tl.log(1 - q))
    by_p = tl.where(is_dropped, 0.0, by_p)
    return row_sum(p * by_p, T), by_p, tl.where(is_dropped, 0.0, tl.div_rn(p, 1 - q))


@triton.jit
def inverse_cross_entropy(
    p: tl.tensor, negative: tl.tensor, FROM_LOGITS: tl.constexpr, T: tl.constexpr
) -> tl.tuple:
    """Each row's loss, and its gradients by p and by `negative`. What is unused is not compiled."""
    return _of_logits(p, negative, T) if FROM_LOGITS else _of_probabilities(p, negative, T)


@triton.jit
def _terms(
    FROM_LOGITS: tl.constexpr, row: tl.tuple, block: tl.tuple, facts: tl.tuple, T: tl.constexpr
) -> tl.tuple:
    p, y = (
        streaming.read(row, 0, block, FROM_LOGITS, T),
        streaming.read(row, 1, block, FROM_LOGITS, T),
    )
    zeros = tl.zeros_like(p)
    if FROM_LOGITS:
        is_top = block[2] == facts[1][3]
        p, q = streaming.softmax_of(p, facts[0])[0], streaming.softmax_of(y, facts[1])[0]
        loss = p * tl.where(is_top, facts[3], _small_loss(q))
        # A class's share of 1 − q_top is its share of the rest.
        share = tl.where(facts[2][2] > 0, streaming.softmax_of(y, facts[2])[0], 0.0)
        by_q = tl.where(is_top, facts[4], p * q * reciprocal(1 - q) - facts[4] * share)
        terms = loss, p, loss, q, by_q, zeros
    else:
        _, by_p, by_q = _of_probabilities(p, y, T)
        terms = p * by_p, zeros, by_p, zeros, by_q, zeros
    return terms


@triton.jit
def streamed_inverse(
    row: tl.tuple, out: tl.tuple, slope: tl.tensor, FROM_LOGITS: tl.constexpr, T: tl.constexpr
) -> tl.tensor:
    """Each row's loss. Here the first of a tie is the top class."""
    facts = slope, slope, slope, slope, slope  # Probabilities need none.
    if FROM_LOGITS:
        p, q = streaming.normaliser(row, 0, 1.0, -1, T), streaming.normaliser(row, 1, 1.0, -1, T)
        rest, from_top = (
            streaming.normaliser(row, 1, 1.0, q[3], T),
            streaming.block_at(row[2], q[3], T),
        )
        top_p = streaming.softmax_of(streaming.read(row, 0, from_top, True, T), p)[0]
        top_p, top_q = row_sum(tl.where(row[2][2] == 0, top_p, 0.0), T), tl.div_rn(1.0, q[2])
        large_loss = tl.where(top_p > 0, (q[0] - rest[0]) + tl.log(tl.div_rn(q[2], rest[2])), 0.0)
        facts = p, q, rest, tl.where(top_q > 0.5, large_loss, _small_loss(top_q)), top_p * top_q
    sums = streaming.sum_terms(_terms, FROM_LOGITS, row, facts, T)
    means = sums if FROM_LOGITS else (0.0, 0.0, 0.0)
    streaming.write_gradients(_terms, FROM_LOGITS, row, facts, means, out, (slope, slope), T)
    return sums[0]
