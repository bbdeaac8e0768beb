"""Softmax and cross-entropy on a tile, forward and backward."""

import triton
import triton.language as tl

from fuzzykernels.backends.triton.blocks.tiles import columns, load, row_max, row_sum
from fuzzykernels.backends.triton.launching import is_interpreted

_IS_INTERPRETED = tl.constexpr(is_interpreted)
LOWEST = tl.constexpr(-3.4028234663852886e38)
_LOG2_E = tl.constexpr(1.4426950408889634)


@triton.jit
def exp(x: tl.tensor) -> tl.tensor:
    """`tl.exp` without its three instructions for subnormal results. It is off by about |x|
    roundings, which is what the subtraction before it already costs."""
    return tl.exp2(x * _LOG2_E)


@triton.jit
def reciprocal(x: tl.tensor) -> tl.tensor:
    """1 / x to one unit in the last place, in one instruction. A subnormal x counts as 0."""
    if _IS_INTERPRETED:
        result = 1 / x
    else:
        result = tl.inline_asm_elementwise(
            "rcp.approx.ftz.f32 $0, $1;", "=f,f", [x], tl.float32, is_pure=True, pack=1
        )
    return result


@triton.jit
def load_scores(
    view: tl.tensor,
    strides: tl.tuple,
    tile: tl.tuple,
    wanted: tl.tensor,
    FROM_LOGITS: tl.constexpr,
    T: tl.constexpr,
) -> tl.tensor:
    """Logits or probabilities, padded with classes that have no probability."""
    return load(view, strides, tile, wanted, float("-inf") if FROM_LOGITS else 0.0, T)


@triton.jit
def softmax(logits: tl.tensor, wanted: tl.tensor, T: tl.constexpr) -> tl.tuple:
    """The probabilities, 0 in a row that was not loaded, and the normaliser: (maximum, sum).

    As one log-sum-exp, a large maximum would swallow the sum's digits.
    """
    largest = tl.where(wanted, row_max(logits, T), 0.0)
    exps = exp(logits - largest)
    total = row_sum(exps, T)
    return exps * tl.where(wanted, reciprocal(total), 0.0), (largest, total)


@triton.jit
def softmax_backward(p: tl.tensor, u: tl.tensor, T: tl.constexpr) -> tl.tensor:
    """A gradient by probabilities as one by logits: p (u − ⟨p, u⟩).

    On a confident row ⟨p, u⟩ nearly equals the top class's u. Taking that off first changes
    nothing in exact arithmetic, and keeps the digits of their difference.
    """
    u -= row_sum(tl.where(p > 0.5, u, 0.0), T)
    return p * (u - row_sum(p * u, T))


@triton.jit
def load_labels(
    labels: tl.tensor, entry: tl.tensor, is_counted: tl.tensor, T: tl.constexpr
) -> tl.tensor:
    """In 32 bits: −1 for no label, and the number of classes for any that is out of range."""
    label = tl.load(labels + entry, is_counted, -1)
    return tl.minimum(tl.maximum(label, -1), T.classes).to(tl.int32)


@triton.jit
def cross_entropy(
    scores: tl.tensor, normaliser: tl.tuple, label: tl.tensor, T: tl.constexpr
) -> tl.tensor:
    """Of logits, or with no normaliser of probabilities. 0 without a label, NaN with a bad one."""
    picked = row_sum(tl.where(columns(T) == label, scores, 0.0), T)
    if normaliser is None:
        # The logarithm of float32 reads a subnormal probability as 0.
        loss = -tl.log(picked.to(tl.float64))
    else:
        loss = (normaliser[0] - picked) + tl.log(normaliser[1])
    return tl.where(label < 0, 0.0, tl.where(label < T.classes, loss, float("nan")))


@triton.jit
def label_gradient(
    p: tl.tensor,
    label: tl.tensor,
    coefficient: tl.tensor,
    FROM_LOGITS: tl.constexpr,
    T: tl.constexpr,
) -> tl.tensor:
    """The gradient of cross-entropy times `coefficient`, and exactly 0 if that is."""
    coefficient = tl.where((label >= 0) & (label < T.classes), coefficient, 0.0)
    is_label = columns(T) == label
    if FROM_LOGITS:
        gradient = coefficient * tl.where(is_label, p - 1, p)
    else:
        picked = row_sum(tl.where(is_label, p, 0.0), T)
        gradient = tl.where(is_label, -tl.div_rn(coefficient, picked), 0.0)
    return tl.where(coefficient == 0, 0.0, gradient)
