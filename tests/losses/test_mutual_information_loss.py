import math
from dataclasses import replace

import pytest
import torch
from parity import strategies
from parity.cases import Case, case_for, worked_views
from parity.losses import INFORMATION, check, run
from parity.targets import select
from parity.tolerances import assert_near, largest

import fuzzykernels as fk
from fuzzykernels.backends import reference


def test_agrees_with_the_oracle(target):
    strategies.check_generated(
        INFORMATION,
        target,
        reduction=strategies.reductions,
        marginal_weight=strategies.weights(target, (1.0, 1.5, 0.5)),
    )


@pytest.mark.parametrize("kind", ["near uniform", "confident", "extreme", "minus infinity"])
@pytest.mark.parametrize(("rows", "classes"), [(130, 2), (130, 10), (390, 60), (64, 300)])
def test_logits_that_cancel_or_saturate(target, kind, rows, classes):
    case = case_for(INFORMATION, target, rows=rows, heads=2, classes=classes, kind=kind)
    check(INFORMATION, case, target, reduction="none")


def test_worked_value_and_gradient(target):
    a, b = (view.log().requires_grad_() for view in worked_views(target))
    loss = fk.mutual_information_loss(a, b, backend=target.backend)
    loss.backward()
    assert_near(loss, -0.06364067, atol=2e-7)
    assert_near(a.grad, [[-0.01769248, 0.01769248], [0.02797390, -0.02797390]], atol=1e-7)


def test_worked_marginal_weight(target):
    loss = fk.mutual_information_loss(
        *worked_views(target), marginal_weight=1.5, from_logits=False, backend=target.backend
    )
    assert_near(loss, -0.751779)


def test_zeros_in_the_joint_give_finite_gradients(target):
    identity = torch.eye(2, device=target.device)
    (loss,), gradients = check(INFORMATION, Case((identity, identity), from_logits=False), target)
    assert_near(loss, -0.693147)
    assert torch.stack(gradients).isfinite().all()


@pytest.mark.parametrize("marginal_weight", [1.0, 1.5])
def test_an_unused_class_has_the_floored_logarithms_derivative(target, marginal_weight):
    views = tuple(torch.nn.functional.pad(view, (0, 1)) for view in worked_views(target))
    check(INFORMATION, Case(views, from_logits=False), target, marginal_weight=marginal_weight)


@pytest.mark.parametrize("classes", [2, 60, 1000])
def test_a_perfect_clustering_reaches_minus_ln_k(target, classes):
    """A clamp on the joint itself, at 1e-8, would be off by 0.034 at 1,000 classes."""
    classes = min(classes, target.max_classes)
    logits = 100 * torch.eye(classes, device=target.device)
    loss = fk.mutual_information_loss(logits, logits, backend=target.backend)
    assert_near(loss, -math.log(classes), atol=2e-6)


def test_rows_that_do_not_sum_to_one_are_normalised(target):
    a, b = worked_views(target)
    check(INFORMATION, Case((3 * a, b * target.tensor([[0.5], [2.0]])), from_logits=False), target)


@pytest.mark.parametrize("from_logits", [True, False])
@pytest.mark.parametrize("marginal_weight", [0.5, 1.5])
def test_near_uniform_views_with_a_marginal_weight(target, from_logits, marginal_weight):
    recipe = {"rows": 129, "classes": 5, "kind": "near uniform", "from_logits": from_logits}
    case = case_for(INFORMATION, target, **recipe)
    check(INFORMATION, case, target, marginal_weight=marginal_weight)


def test_a_float32_joint_cannot_meet_the_usual_bound_with_a_marginal_weight(monkeypatch):
    """The reason for the wider bound: the reference, held to float32, errs by over half of it."""
    monkeypatch.setattr(reference, "widest_type", lambda tensor: tensor.dtype)
    target, excesses = select("reference")[0], []
    for seed in range(10):
        recipe = {"rows": 129, "heads": 1, "kind": "near uniform", "from_logits": False}
        case = case_for(INFORMATION, target, counted=None, seed=seed, **recipe)
        rounded, exact = (
            run(INFORMATION, each, target, lambda loss: [loss[0] ** 0], marginal_weight=1.5)[1][0]
            for each in (case, replace(case, views=tuple(view.double() for view in case.views)))
        )
        excesses.append(largest(rounded - exact) - 2e-5 * largest(exact))
    assert max(excesses) > 2.5e-7 / 2 / 129
