"""Cross-entropy against labels with its weights and smoothing, and the most probable class.

`given` is the labels, the one to ignore, the class weights and the smoothing, or None for none.
"""

import triton
import triton.language as tl

from fuzzykernels.backends.triton.blocks.softmax import exp, reciprocal
from fuzzykernels.backends.triton.blocks.tiles import columns, row_max, row_sum


@triton.jit
def target_of(label: tl.tensor, given: tl.tuple, weight: tl.tensor, T: tl.constexpr) -> tl.tuple:
    """The rows' labels or −1, their weights, and their classes' weights.

    A label past the last class has a weight of NaN.
    """
    is_labelled, is_known = (label >= 0) & (label != given[1]) & (weight != 0), label < T.classes
    weight = tl.where(is_labelled, tl.where(is_known, weight, float("nan")), 0.0)
    label = tl.where(is_labelled & is_known, label.to(tl.int32), -1)
    of_class = tl.full((1, T.rows, 1), 1, tl.float32)
    if given[2] is not None:
        of_class = tl.load(given[2] + label, label >= 0, 1.0)
    return label, weight, of_class


@triton.jit
def by_class_weight(
    t: tl.tensor, class_weight: tl.tensor, column: tl.tensor, T: tl.constexpr
) -> tl.tensor:
    """A class with no votes may have an infinite weight."""
    if class_weight is not None:
        t = tl.where(t == 0, 0.0, t * tl.load(class_weight + column, column < T.classes, 0.0))
    return t


@triton.jit
def smoothed_cross_entropy(
    logits: tl.tensor, target: tl.tuple, given: tl.tuple, T: tl.constexpr
) -> tl.tuple:
    """The rows' losses and gradients, before their samples' weights."""
    label, kept, column = target[0], target[2], columns(T)
    if given[3] is not None:
        kept *= 1 - given[3]
    below = logits - row_max(logits, T)
    exps, is_label = exp(below), column == label
    total, picked = row_sum(exps, T), row_sum(tl.where(is_label, below, 0.0), T)
    mass, loss, spread = kept, tl.where(kept == 0, 0.0, -kept * picked), 0.0
    if given[3] is not None:
        spread = tl.where(column < T.classes, given[3] * (1 / T.classes), 0.0)
        spread = by_class_weight(spread, given[2], column, T)
        mass += row_sum(spread, T)
        loss -= row_sum(tl.where(spread == 0, 0.0, spread * below), T)
    gradient = exps * (mass * reciprocal(total)) - spread
    return loss + mass * tl.log(total), tl.where(is_label, gradient - kept, gradient)


@triton.jit
def top_class(logits: tl.tensor, T: tl.constexpr) -> tl.tuple:
    """The first of the most probable classes, and the inverse of its probability."""
    largest = row_max(logits, T)
    first = -row_max(tl.where(logits == largest, -columns(T).to(tl.float32), float("-inf")), T)
    return first, row_sum(exp(logits - largest), T)


@triton.jit
def store_top_class(
    labels: tl.tensor, confidence: tl.tensor, item: tl.tensor, wanted: tl.tensor, top: tl.tuple
) -> None:
    """A row with no softmax gets 0 and NaN, as in torch."""
    has_softmax = top[1] > 0
    tl.store(labels + item, tl.where(has_softmax, top[0], 0).to(tl.int32), wanted)
    tl.store(confidence + item, tl.where(has_softmax, tl.div_rn(1.0, top[1]), float("nan")), wanted)
