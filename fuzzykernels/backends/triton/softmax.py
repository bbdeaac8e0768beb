"""Softmax and cross-entropy on a tile, forward and backward."""

import triton
import triton.language as tl

from fuzzykernels.backends.triton.tiles import load, row_max, row_sum


@triton.jit
def load_scores(
    view: tl.tensor, strides: tl.tuple, tile: tl.tuple, wanted: tl.tensor, FROM_LOGITS: tl.constexpr
) -> tl.tensor:
    """Logits or probabilities, padded with classes that have no probability."""
    return load(view, strides, tile, wanted, float("-inf") if FROM_LOGITS else 0.0)


@triton.jit
def softmax(logits: tl.tensor, wanted: tl.tensor) -> tl.tuple:
    """The probabilities, 0 in a row that was not loaded, and the normaliser: (maximum, 1 / sum).

    As one log-sum-exp, a large maximum would swallow the sum's digits. On a GPU `tl.exp(x)` is
    off by about |x| roundings, which is what the subtraction before it already costs.
    """
    largest = tl.where(wanted, row_max(logits), 0.0)
    exps = tl.exp(logits - largest)
    scale = tl.where(wanted, tl.div_rn(1.0, row_sum(exps)), 0.0)
    return exps * scale, (largest, scale)


@triton.jit
def softmax_backward(p: tl.tensor, u: tl.tensor) -> tl.tensor:
    """A gradient by probabilities as one by logits: p (u − ⟨p, u⟩).

    On a confident row ⟨p, u⟩ nearly equals the top class's u. Taking that off first changes
    nothing in exact arithmetic, and keeps the digits of their difference.
    """
    u -= row_sum(tl.where(p > 0.5, u, 0.0))
    return p * (u - row_sum(p * u))


@triton.jit
def load_labels(
    labels: tl.tensor, row: tl.tensor, is_present: tl.tensor, CLASSES: tl.constexpr
) -> tl.tensor:
    """In 32 bits: −1 for no label, and CLASSES for any that is out of range."""
    label = tl.load(labels + row, is_present, -1)
    return tl.minimum(tl.maximum(label, -1), CLASSES).to(tl.int32)


@triton.jit
def pick(scores: tl.tensor, column: tl.tensor, label: tl.tensor) -> tl.tensor:
    return row_sum(tl.where(column == label, scores, 0.0))


@triton.jit
def cross_entropy(picked: tl.tensor, normaliser: tl.tuple) -> tl.tensor:
    """Of a logit, or with no normaliser of a probability, which float32's log may read as 0."""
    if normaliser is None:
        loss = -tl.log(picked.to(tl.float64))
    else:
        loss = (normaliser[0] - picked) - tl.log(normaliser[1])
    return loss


@triton.jit
def if_labelled(loss: tl.tensor, label: tl.tensor, CLASSES: tl.constexpr) -> tl.tensor:
    """0 without a label, and NaN with one out of range."""
    return tl.where(label < 0, 0.0, tl.where(label < CLASSES, loss, float("nan")))


@triton.jit
def label_gradient(
    p: tl.tensor,
    column: tl.tensor,
    label: tl.tensor,
    coefficient: tl.tensor,
    FROM_LOGITS: tl.constexpr,
    CLASSES: tl.constexpr,
) -> tl.tensor:
    """The gradient of cross-entropy times `coefficient`, and exactly 0 if that is."""
    coefficient = tl.where((label >= 0) & (label < CLASSES), coefficient, 0.0)
    if FROM_LOGITS:
        gradient = coefficient * tl.where(column == label, p - 1, p)
    else:
        gradient = tl.where(column == label, -tl.div_rn(coefficient, p), 0.0)
    return tl.where(coefficient == 0, 0.0, gradient)
