import math

import pytest
import torch
from parity import losses, oracle
from parity.cases import Case, case_for, worked_views
from parity.losses import assert_exact, differentiate
from parity.tolerances import Bounded, assert_near, assert_within

from fuzzykernels.compat import IID_loss, temporal_loss


def test_iid_loss_worked_values(target):
    assert_near(torch.stack(IID_loss(*worked_views(target), lamb=1.5)), [-0.751779, -0.063641])


@pytest.mark.parametrize(("position", "marginal_weight"), [(0, 1.5), (1, 1.0)])
def test_both_iid_losses_are_differentiable(target, position, marginal_weight):
    case = case_for(losses.INFORMATION, target, heads=None, counted=None, from_logits=False)
    results = differentiate(lambda *views: [IID_loss(*views, 1.5)[position]], case.views)
    assert_exact(losses.INFORMATION, case, *results, marginal_weight=marginal_weight)


def test_iid_losses_may_be_added_to_in_place(target):
    loss, loss_no_lamb = IID_loss(*(view.requires_grad_() for view in worked_views(target)))
    loss += 1
    assert_near(loss_no_lamb, -0.063641)


@pytest.mark.parametrize("floor", [0.2, 0.5])
def test_eps_is_the_floor_inside_the_logarithms(target, floor):
    # IID_loss takes no backend, and float64 is what sends it to the reference.
    views = [view if target.fused else view.double() for view in worked_views(target)]
    exact = oracle.mutual_information(
        *(view.cpu().double()[:, None] for view in views), None, False, floor=floor
    )
    (loss,), gradients = differentiate(
        lambda *views: IID_loss(*views, EPS=floor)[:1], views, lambda _: [target.tensor(1.0)]
    )
    for actual, expected in zip((loss, *gradients), exact, strict=True):
        assert_within(actual, Bounded(expected.squeeze(), 2e-6))


def test_an_eps_of_zero_gives_no_nan(target):
    identity = torch.eye(2, device=target.device)
    assert_near(IID_loss(identity, identity, EPS=0)[0], -math.log(2))


def test_temporal_loss_takes_logits_twice(target):
    case = case_for(losses.TEMPORAL, target)
    other = case.views[0].flip(0).requires_grad_()
    # The published code passes its weight as a tensor of shape (1,).
    weight = target.tensor([30.0])
    results = differentiate(lambda v: temporal_loss(v, other, weight, case.labels)[:3], case.views)
    exact = Case(case.views, labels=case.labels, targets=other.detach().double().softmax(-1))
    assert_exact(losses.TEMPORAL, exact, *results, weight=30.0)
    total, _, _, labelled = temporal_loss(case.views[0], other, 1.0, case.labels)
    assert not total.requires_grad
    assert torch.equal(labelled, (case.labels >= 0).sum())


HALVES, LABELS = torch.full((2, 2), 0.5), torch.tensor([0, -1])


@pytest.mark.parametrize(
    ("name", "function", "arguments"),
    [
        ("x_tf_out", IID_loss, (HALVES, HALVES[:1])),
        ("x_out", IID_loss, (-HALVES, HALVES)),
        ("x_tf_out", IID_loss, (HALVES, -HALVES)),
        ("x_out", IID_loss, (torch.zeros(1, 20_000),) * 2),
        ("lamb", IID_loss, (HALVES, HALVES, "1")),
        ("EPS", IID_loss, (HALVES, HALVES, 1.0, -1.0)),
        ("EPS", IID_loss, (HALVES, HALVES, 1.0, None)),
        ("out1", temporal_loss, (HALVES[0], HALVES[0], 1.0, LABELS)),
        ("out2", temporal_loss, (HALVES, HALVES[:1], 1.0, LABELS)),
        ("w", temporal_loss, (HALVES, HALVES, HALVES, LABELS)),
        ("labels", temporal_loss, (HALVES, HALVES, 1.0, LABELS + 2)),
    ],
)
def test_errors_use_the_callers_names(name, function, arguments):
    with pytest.raises((TypeError, ValueError), match=rf"^{name}\b"):
        function(*arguments)
