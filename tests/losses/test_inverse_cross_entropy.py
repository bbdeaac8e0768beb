import math

import pytest
import torch
from parity import strategies
from parity.cases import DTYPES, Case, case_for, worked_views
from parity.losses import INVERSE, check
from parity.tolerances import assert_near

import fuzzykernels as fk


def test_agrees_with_the_oracle(target):
    strategies.check_generated(INVERSE, target, reduction=strategies.reductions)


@pytest.mark.parametrize("kind", ["ordinary", "confident", "extreme", "tied", "minus infinity"])
@pytest.mark.parametrize("classes", [2, 10, 70])
def test_every_row_is_exact(target, kind, classes):
    case = case_for(INVERSE, target, rows=300, classes=classes, kind=kind)
    check(INVERSE, case, target, reduction="none")


def test_worked_values_with_an_upstream_gradient(target):
    p, q = worked_views(target)
    losses = fk.inverse_cross_entropy(
        p, q.requires_grad_(), reduction="none", from_logits=False, backend=target.backend
    )
    (losses * target.tensor([0.0, 3.0])).sum().backward()
    assert_near(losses, [1.470808, 1.034513])
    assert_near(q.grad, [[0, 0], [0.857143, 8]], atol=2e-6)


@pytest.mark.parametrize("dtype", DTYPES)
def test_does_not_saturate(target, dtype):
    p, q = target.tensor([[0, 0]], dtype=dtype), target.tensor([[40, 0]], dtype=dtype)
    loss = fk.inverse_cross_entropy(p, q.requires_grad_(), backend=target.backend)
    loss.backward()
    assert_near(loss, 20.0, atol=4e-6)
    assert_near(q.grad, [[0.5, -0.5]])


def test_a_lead_of_50_among_10_classes(target):
    logits = target.tensor([[50.0] + [0.0] * 9])
    loss = fk.inverse_cross_entropy(logits, logits, backend=target.backend)
    assert_near(loss, 50 - math.log(9), atol=1e-5)


@pytest.mark.parametrize("dtype", DTYPES)
def test_every_lead(target, dtype):
    leads = [0, 1e-3, 0.7, 6.25, 8.5, 16.75, 18, 50, 87, 89, 104, 700, 800, 6e4]
    leads += [] if dtype == torch.float16 else [1e30]
    q = target.tensor([[0, lead, -1] for lead in leads], dtype=dtype)
    for p in (torch.zeros_like(q), q, -q):
        check(INVERSE, Case((p, q)), target, reduction="none")


def test_one_finite_logit_that_p_also_allows_is_infinite(target):
    q = target.tensor([[-math.inf, 2.0, -math.inf]])
    assert fk.inverse_cross_entropy(torch.zeros_like(q), q, backend=target.backend) == math.inf


@pytest.mark.parametrize(
    ("p", "q", "from_logits"),
    [([0.0, -math.inf, 1.0], [-math.inf, 2.0, -math.inf], True), ([0.0, 0.0], [1.0, 0.0], False)],
)
def test_a_term_with_p_0_and_q_1_is_dropped(target, p, q, from_logits):
    case = Case((target.tensor([p]), target.tensor([q])), from_logits=from_logits)
    (loss,), gradients = check(INVERSE, case, target)
    assert loss == 0
    assert not torch.stack(gradients).any()


def test_probabilities_are_not_clamped(target):
    p = target.tensor([[0.3, 0.7]] * 3)
    q = target.tensor([[1 - 3 * 2**-24, 3 * 2**-24], [0.9999, 1e-4], [1e-20, 1e-25]])
    check(INVERSE, Case((p, q), from_logits=False), target, reduction="none")
    certain = target.tensor([[1.0, 0.0]])
    loss = fk.inverse_cross_entropy(p[:1], certain, from_logits=False, backend=target.backend)
    assert loss == math.inf


def test_float32_cannot_hold_a_steep_gradient_to_the_absolute_bound():
    """The reason for the relative term in the tolerance of probabilities' gradients."""
    p, q = torch.tensor([[0.3, 0.7]]), torch.tensor([[0.9999, 1e-4]], requires_grad=True)
    loss = fk.inverse_cross_entropy(p, q, from_logits=False, backend="reference")
    loss.backward()
    assert (q.grad - p.double() / (1 - q.double())).abs().max() > 2e-6 * (1 + loss)
