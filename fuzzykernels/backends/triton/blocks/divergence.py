"""Soft cross-entropy and the losses with a teacher, on a tile or streamed.

`settings` is the class weights, the teacher's and the student's sharpness, the threshold, the
teacher's center and the labels' smoothing. A sharpness of None stands for 1.
"""

import triton
import triton.language as tl

from fuzzykernels.backends.triton.blocks import streaming
from fuzzykernels.backends.triton.blocks.labels import by_class_weight
from fuzzykernels.backends.triton.blocks.softmax import exp, reciprocal, softmax_backward
from fuzzykernels.backends.triton.blocks.tiles import columns, row_max, row_sum

KINDS: tuple[str, ...] = "soft_cross_entropy", "consistency_mse", "consistency_kl", "pseudo_label"
KINDS += "distillation", "cross_entropy"
_SOFT, _MSE, _KL, _PSEUDO_LABEL, _DISTILLATION, LABELS = map(tl.constexpr, KINDS)


@triton.jit
def _soft_cross_entropy(
    logits: tl.tensor, t: tl.tensor, class_weight: tl.tensor, T: tl.constexpr
) -> tl.tuple:
    """The gradient is p Σ c·t − c·t."""
    total = row_sum(t, T)
    t = by_class_weight(t * tl.div_rn(1.0, total), class_weight, columns(T), T)
    mass = 1.0 if class_weight is None else row_sum(t, T)
    below = logits - row_max(logits, T)
    exps = exp(below)
    exp_sum = row_sum(exps, T)
    loss = mass * tl.log(exp_sum) - row_sum(tl.where(t == 0, 0.0, t * below), T)
    return loss, tl.fma(exps, mass * reciprocal(exp_sum), -t), t, total != 0


@triton.jit
def _times(values: tl.tensor, sharpness: tl.tensor) -> tl.tensor:
    return values if sharpness is None else values * sharpness


@triton.jit
def _consistency(
    student: tl.tensor, teacher: tl.tensor, settings: tl.tuple, KIND: tl.constexpr, T: tl.constexpr
) -> tl.tuple:
    teacher = streaming.centred(teacher, settings[4], columns(T), T)
    logs, below = teacher - row_max(teacher, T), _times(student - row_max(student, T), settings[2])
    t, exps = exp(logs), exp(below)
    t_sum, exp_sum = row_sum(t, T), row_sum(exps, T)
    is_confident = ~(tl.div_rn(1.0, t_sum) < settings[3])
    if settings[1] is not None and KIND != _PSEUDO_LABEL:
        logs *= settings[1]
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
    elif KIND == _DISTILLATION:
        by_student, by_t = p - t, t
        loss = tl.log(exp_sum) - row_sum(tl.where(t == 0, 0.0, t * below), T)
    else:
        # The first of the top classes. A teacher with no softmax makes loss and gradient NaN.
        column, poison = columns(T).to(tl.float32), 0 * t_sum
        is_label = -column == row_max(tl.where(logs == 0, -column, float("-inf")), T)
        loss = tl.log(exp_sum) - row_sum(tl.where(is_label, below, 0.0), T) + poison
        by_student, by_t = p + tl.where(is_label, poison - 1, poison), t
    by_teacher = _times(softmax_backward(t, by_t, T), settings[1])
    return loss, _times(by_student, settings[2]), by_teacher, is_confident


@triton.jit
def divergence(
    logits: tl.tensor, other: tl.tensor, settings: tl.tuple, KIND: tl.constexpr, T: tl.constexpr
) -> tl.tuple:
    """The rows' losses, their two gradients, and which have a target or reach the threshold."""
    if KIND == _SOFT:
        results = _soft_cross_entropy(logits, other, settings[0], T)
    else:
        results = _consistency(logits, other, settings, KIND, T)
    return results


@triton.jit
def _terms(
    KIND: tl.constexpr, row: tl.tuple, block: tl.tuple, facts: tl.tuple, T: tl.constexpr
) -> tl.tuple:
    p, below = streaming.softmax_of(streaming.read(row, 0, block, True, T), facts[0])
    if KIND != _MSE and KIND != _KL:
        if KIND == _SOFT:
            given = streaming.read(row, 1, block, False, T)
        elif KIND == _DISTILLATION:
            given = streaming.softmax_of(streaming.read(row, 1, block, True, T), facts[1])[0]
        elif KIND == LABELS:
            given = (block[2] == facts[1][3]).to(tl.float32)
            if facts[3] is not None:
                given = given * (1 - facts[3]) + tl.where(block[4], facts[3] * (1 / T.classes), 0.0)
        else:  # A teacher with no softmax makes loss and gradient NaN.
            given = (block[2] == facts[1][3]).to(tl.float32) + 0 * tl.div_rn(1.0, facts[1][2])
        t = by_class_weight(given, facts[2], block[2], T)
        terms = tl.where(t == 0, 0.0, t * (tl.log(facts[0][2]) - below)), p, -t, t, t, given
    else:
        t, logs = streaming.softmax_of(streaming.read(row, 1, block, True, T), facts[1])
        if KIND == _MSE:
            by_p = (p - t) * (2 / T.classes)
            terms = 0.5 * (p - t) * by_p, p, p * by_p, t, -t * by_p, t
        else:
            ratio = (logs - below) + tl.log(tl.div_rn(facts[0][2], facts[1][2]))
            loss = tl.where(t == 0, 0.0, t * ratio)
            terms = loss, p, -t, t, loss, t
    return terms


@triton.jit
def streamed_divergence(
    row: tl.tuple,
    out: tl.tuple,
    slope: tl.tensor,
    label: tl.tensor,
    settings: tl.tuple,
    KIND: tl.constexpr,
    T: tl.constexpr,
) -> tl.tuple:
    """The rows' losses, and which have a target or reach the threshold."""
    p = streaming.normaliser(row, 0, _times(1.0, settings[2]), -1, T)
    t, plain = p, p[2]
    if KIND == LABELS:
        t = p[0], p[1], p[2], label
    elif KIND != _SOFT:
        t = streaming.normaliser(row, 1, _times(1.0, settings[1]), -1, T)
        plain = t[2]
        if settings[1] is not None:  # noqa: SIM102 (the first is known to the compiler)
            if settings[3] > 0:
                plain = streaming.normaliser(row, 1, 1.0, -1, T)[2]
    facts = p, t, settings[0], settings[5]
    sums = streaming.sum_terms(_terms, KIND, row, facts, T)
    is_active = sums[3] != 0 if KIND == _SOFT else ~(tl.div_rn(1.0, plain) < settings[3])
    share = tl.div_rn(1.0, sums[3]) if KIND == _SOFT else 1.0
    slope = tl.where(is_active, slope * share, 0.0)
    streaming.write_gradients(_terms, KIND, row, facts, sums, out, (slope * p[1], slope * t[1]), T)
    return sums[0] * share, is_active
