"""Inverse cross-entropy on a tile: −Σ p ln(1 − q), and its gradients.

Only a class that leads alone can have q > ½, so only that "top" class needs care. The rest are
measured from the second logit, so they never underflow together. A tie has no top class.
"""

import triton
import triton.language as tl

from fuzzykernels.backends.triton.tiles import row_max, row_sum

_LOWEST = tl.constexpr(-3.4028234663852886e38)


@triton.jit
def _small_loss(q: tl.tensor) -> tl.tensor:
    """−ln(1 − q) for |q| ≤ ½, as 2 artanh(q / (2 − q)). The terms left out are 2e-8 of it."""
    s = q / (2 - q)
    t = s * s
    tail = 2 / 7 + t * (2 / 9 + t * (2 / 11 + t * (2 / 13)))
    return s * (2 + t * (2 / 3 + t * (2 / 5 + t * tail)))


@triton.jit
def _of_logits(p: tl.tensor, logits: tl.tensor) -> tl.tuple:
    """−ln(1 − q) and q, then which class is the top one, and the others' shares of 1 − q_top."""
    first = row_max(logits)
    is_first = logits == first
    is_alone = row_sum(is_first.to(tl.float32)) == 1
    is_top = is_first & is_alone
    others = tl.where(is_top, float("-inf"), logits)
    second = row_max(others)
    exps = tl.exp(others - tl.maximum(second, _LOWEST))
    rest = row_sum(exps)
    # first − first is NaN for an infinity, as softmax is.
    drop = tl.exp(second - first) + (first - first)
    odds_against = drop * rest
    total = odds_against + is_alone.to(tl.float32)
    top_q = 1 / total
    q = tl.where(is_top, top_q, exps * (drop * top_q))
    # Where the top class has no weight, 0 · inf is 0.
    large_loss = tl.where(p > 0, (first - second) + tl.log(total / rest), 0.0)
    losses = tl.where(is_top & (odds_against < 1), large_loss, _small_loss(q))
    return losses, q, is_top, top_q, exps * tl.where(rest > 0, 1 / rest, 0.0)


@triton.jit
def _of_probabilities(p: tl.tensor, q: tl.tensor) -> tl.tensor:
    """−ln(1 − q), without the one infinity that p = 0 cancels."""
    losses = tl.where(tl.abs(q) <= 0.5, _small_loss(q), -tl.log(1 - q))
    return tl.where((p == 0) & (q == 1), 0.0, losses)


@triton.jit
def inverse_loss(p: tl.tensor, negative: tl.tensor, FROM_LOGITS: tl.constexpr) -> tl.tensor:
    losses = _of_logits(p, negative)[0] if FROM_LOGITS else _of_probabilities(p, negative)
    return row_sum(p * losses)


@triton.jit
def inverse_gradients(
    p: tl.tensor, negative: tl.tensor, coefficient: tl.tensor, FROM_LOGITS: tl.constexpr
) -> tl.tuple:
    """By p and by `negative`, times `coefficient`, and exactly 0 if that is."""
    if FROM_LOGITS:
        by_p, q, is_top, top_q, shares = _of_logits(p, negative)
        top_p = row_sum(tl.where(is_top, p, 0.0))
        w = tl.where(is_top, 0.0, p * q / (1 - q))
        w_sum = row_sum(w)
        by_rest = w - (q * w_sum + shares * (top_p * top_q))
        by_negative = tl.where(is_top, top_q * (top_p - w_sum), by_rest)
    else:
        by_p = _of_probabilities(p, negative)
        by_negative = tl.where((p == 0) & (negative == 1), 0.0, tl.div_rn(p, 1 - negative))
    is_used = coefficient != 0
    return (
        tl.where(is_used, coefficient * by_p, 0.0),
        tl.where(is_used, coefficient * by_negative, 0.0),
    )
