"""Soft cross-entropy and the consistency losses on a tile.

Each returns the rows' losses and their gradients, before any coefficient.
"""

import triton
import triton.language as tl

from fuzzykernels.backends.kinds import Kind
from fuzzykernels.backends.triton.blocks.softmax import exp, reciprocal, softmax_backward
from fuzzykernels.backends.triton.blocks.tiles import columns, row_max, row_sum

_MSE, _KL = tl.constexpr(Kind.CONSISTENCY_MSE.value), tl.constexpr(Kind.CONSISTENCY_KL.value)


@triton.jit
def soft_cross_entropy(
    logits: tl.tensor, t: tl.tensor, class_weight: tl.tensor, T: tl.constexpr
) -> tl.tuple:
    """The gradient is p Σ c·t − c·t. It also returns which rows have a target."""
    total = row_sum(t, T)
    t *= tl.div_rn(1.0, total)
    mass = 1.0
    if class_weight is not None:
        t *= tl.load(class_weight + columns(T), columns(T) < T.classes, 0.0)
        mass = row_sum(t, T)
    below = logits - row_max(logits, T)
    exps = exp(below)
    exp_sum = row_sum(exps, T)
    loss = mass * tl.log(exp_sum) - row_sum(tl.where(t == 0, 0.0, t * below), T)
    return loss, tl.fma(exps, mass * reciprocal(exp_sum), -t), total != 0


@triton.jit
def consistency(
    student: tl.tensor,
    teacher: tl.tensor,
    sharpness: tl.tensor,
    threshold: tl.tensor,
    KIND: tl.constexpr,
    T: tl.constexpr,
) -> tl.tuple:
    """It also returns which rows reach the threshold. A `sharpness` of None stands for 1."""
    logs, below = teacher - row_max(teacher, T), student - row_max(student, T)
    t, exps = exp(logs), exp(below)
    t_sum, exp_sum = row_sum(t, T), row_sum(exps, T)
    is_confident = ~(tl.div_rn(1.0, t_sum) < threshold)
    if sharpness is not None:
        logs *= sharpness
        t = exp(logs)
        t_sum = row_sum(t, T)
    p, t = exps * reciprocal(exp_sum), t * reciprocal(t_sum)
    if KIND == _MSE:
        difference = p - t
        loss = row_sum(difference * difference, T) * (1 / T.classes)
        by_p = difference * (2 / T.classes)
        by_student, by_t = softmax_backward(p, by_p, T), -by_p
    elif KIND == _KL:
        by_student, by_t = p - t, tl.where(t == 0, 0.0, logs - below)
        loss = row_sum(t * by_t, T) + tl.log(tl.div_rn(exp_sum, t_sum))
    else:
        # The first of the top classes. A teacher with no softmax makes loss and gradient NaN.
        column, poison = columns(T).to(tl.float32), 0 * t_sum
        is_label = -column == row_max(tl.where(logs == 0, -column, float("-inf")), T)
        loss = tl.log(exp_sum) - row_sum(tl.where(is_label, below, 0.0), T) + poison
        by_student, by_t = p + tl.where(is_label, poison - 1, poison), t
    by_teacher = softmax_backward(t, by_t, T)
    return (
        loss,
        by_student,
        by_teacher if sharpness is None else by_teacher * sharpness,
        is_confident,
    )
