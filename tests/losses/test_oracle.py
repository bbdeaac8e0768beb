"""The oracle against the textbook equations at 600 digits, and the comparison against faults."""

import math

import mpmath
import pytest
import torch
from parity import oracle
from parity.tolerances import Bounded, assert_within

STEP = mpmath.mpf(10) ** -60


def softmax(row):
    powers = [mpmath.exp(logit) for logit in row]
    return [power / sum(powers) for power in powers]


def inverse(ps, qs):
    rows = zip(ps, qs, strict=True)
    return -sum(p * mpmath.log(1 - q) for row in rows for p, q in zip(*row, strict=True))


def information(ps, qs):
    product = mpmath.matrix(ps).T * mpmath.matrix(qs)
    joint = ((product + product.T) / (2 * sum(product))).tolist()

    def log(value):
        return mpmath.log(max(value, oracle.LOG_FLOOR))

    return -sum(
        entry * (log(entry) - 1.5 * log(sum(row)) - 1.5 * log(sum(joint[column])))
        for row in joint
        for column, entry in enumerate(row)
    )


def cross_entropy(ps):
    return -mpmath.log(ps[1][2])


def squared_error(ps):
    return sum((p - 0.25) ** 2 for row in ps for p in row) / 6


def sharpened(row):
    return [q**2 / sum(other**2 for other in row) for q in row]


def distance(ps, qs):
    rows = zip(ps, map(sharpened, qs), strict=True)
    return sum((p - t) ** 2 for row in rows for p, t in zip(*row, strict=True)) / 3


def relative_entropy(ps, qs):
    rows = zip(ps, map(sharpened, qs), strict=True)
    return sum(t * mpmath.log(t / p) for row in rows for p, t in zip(*row, strict=True) if t)


def pseudo_label(ps, qs):
    return -sum(mpmath.log(p[q.index(max(q))]) for p, q in zip(ps, qs, strict=True))


def textbook(equation, views, from_logits):
    """The value, and gradients by finite differences."""
    numbers = [[list(map(mpmath.mpf, row)) for row in view[:, 0].tolist()] for view in views]

    def evaluate():
        return equation(*(list(map(softmax, view)) if from_logits else view for view in numbers))

    value, slopes = evaluate(), []
    for row in (row for view in numbers for row in view):
        for column, original in enumerate(row):
            row[column] = original + STEP
            slopes.append(float((evaluate() - value) / STEP))
            row[column] = original
    return torch.tensor([float(value), *slopes], dtype=torch.float64)


@pytest.mark.parametrize(
    ("spread", "from_logits"), [(0.01, True), (2, True), (30, True), (300, True), (2, False)]
)
def test_the_oracle_is_exact(spread, from_logits):
    random = torch.Generator().manual_seed(0)
    x, y = spread * torch.randn(2, 2, 1, 3, generator=random, dtype=torch.float64)
    x[0, 0, 1] = -math.inf
    if not from_logits:
        x, y = x.softmax(-1), y.softmax(-1)
    comparisons = [
        (inverse, (x, y), oracle.inverse_cross_entropy(x, y, None, from_logits)),
        (information, (x, y), oracle.mutual_information(x, y, None, from_logits, 1.5)),
        (cross_entropy, (x,), oracle.cross_entropy(x, torch.tensor([-1, 2]), from_logits)),
    ]
    if from_logits:
        comparisons += [
            (squared_error, (x,), oracle.squared_error(x, 0.25)),
            (distance, (y, x), oracle.consistency(y, x, "mse", 0.5)),
            (relative_entropy, (y, x), oracle.consistency(y, x, "kl", 0.5)),
            (pseudo_label, (y, x), oracle.consistency(y, x, "pseudo_label", 0.5)),
        ]
    for equation, views, (value, *gradients) in comparisons:
        with mpmath.workdps(600):
            exact = textbook(equation, views, from_logits)
        actual = torch.cat([value.sum()[None], *(each.flatten() for each in gradients)])
        torch.testing.assert_close(actual, exact, rtol=1e-11, atol=1e-15)


@pytest.mark.parametrize(
    ("actual", "exact", "dtype"),
    [
        (1.00001, 1.0, torch.float32),
        (math.nan, 1.0, torch.float32),
        (1.0, math.nan, torch.float32),
        (1e38, math.inf, torch.float32),
        (1 + 2**-7, 1.001, torch.bfloat16),
        (0.0, 1e-5, torch.float16),
    ],
)
def test_the_comparison_notices_a_wrong_value(actual, exact, dtype):
    with pytest.raises(AssertionError, match="out of bounds"):
        assert_within(
            torch.tensor(actual, dtype=dtype), Bounded(torch.tensor(exact).double(), 2e-6)
        )


def test_new_tensors_start_as_nan(target):
    assert target.tensor([1.0]).new_empty(100).isnan().all()
