import math
from dataclasses import replace

import pytest
import torch
from hypothesis import strategies as st
from parity import strategies
from parity.cases import case_for, laid_out
from parity.losses import ENTRIES, check, run
from parity.targets import select
from parity.tolerances import assert_near, assert_same
from torch.nn.functional import cross_entropy

import fuzzykernels as fk

SOFT = ENTRIES["soft_cross_entropy"]


def test_agrees_with_the_oracle(target):
    def agrees(recipe, reduction, by_class, by_sample):
        case, random = recipe.build(SOFT, target), torch.Generator().manual_seed(0)

        def weights(size):
            drawn = torch.randint(4, (size,), generator=random) / 2
            return laid_out(drawn.to(target.device), recipe.layouts[2])

        options = {
            "class_weight": weights(recipe.classes) if by_class else None,
            "sample_weight": weights(len(case.targets)) if by_sample else None,
        }
        check(SOFT, case, target, reduction=reduction, **options)

    strategies.for_all(
        target,
        agrees,
        recipe=strategies.recipes(),
        reduction=strategies.reductions,
        by_class=st.booleans(),
        by_sample=st.booleans(),
    )


def test_worked_values(target):
    logits = target.tensor([[0.9, 0.1], [0.2, 0.8], [0.5, 0.5]]).log()
    votes = target.tensor([[3, 1], [0, 0], [0, 2]])
    call = lambda **options: fk.soft_cross_entropy(logits, votes, backend=target.backend, **options)  # noqa: E731
    assert_near(call(reduction="none"), [0.654667, 0, 0.693147])
    assert_near(call(), 0.673907)
    assert_near(call(sample_weight=target.tensor([3, 5, 1])), 0.664287)
    assert_near(call(class_weight=target.tensor([1.0, 0.0])), 0.039510)


def test_probabilities_give_torchs_cross_entropy(target):
    torch.manual_seed(0)
    logits, targets = torch.randn(2, 3, 5, 6, 7, device=target.device)
    targets, weights = targets.softmax(1), torch.rand(5, device=target.device)
    ours = fk.soft_cross_entropy(
        logits, targets, class_weight=weights, class_dim=1, backend=target.backend
    )
    torch.testing.assert_close(ours, cross_entropy(logits, targets, weights))


# A GPU's forward pass writes gradients as if every row were labelled, and must notice if not.
@pytest.mark.parametrize("counted", [None, 1.0, 0.7])
@pytest.mark.parametrize("classes", [7, 200])
def test_an_upstream_gradient_of_one(target, counted, classes):
    case = case_for(SOFT, target, rows=70, classes=classes, counted=counted)
    for weights in (None, torch.arange(len(case.targets), device=target.device) % 3 / 2):
        check(SOFT, case, target, lambda outputs: [target.tensor(1.0)], sample_weight=weights)


def test_rows_without_votes_or_outside_the_mask_may_hold_anything(target):
    case = case_for(SOFT, target)
    results = check(SOFT, case, target)
    case.views[0][case.targets.sum(1) == 0] = math.nan
    case.targets[~case.mask] = target.tensor([-1, math.nan, math.inf, 0, 0, 0, 0])
    assert_same(run(SOFT, case, target), results)


def test_no_votes_at_all_give_zero(target):
    case = case_for(SOFT, target)
    outputs, gradients = run(SOFT, replace(case, targets=0 * case.targets), target)
    assert not any(result.any() for result in outputs + gradients)


@pytest.mark.parametrize("dtype", [torch.int64, torch.uint8, torch.float64, torch.float32])
def test_counts_of_any_type_beside_16_bit_logits(target, dtype):
    case = case_for(SOFT, target, dtype=torch.bfloat16)
    check(SOFT, replace(case, targets=(60 * case.targets.float()).round().to(dtype)), target)


def test_each_head_may_have_its_own_votes(target):
    case = case_for(SOFT, target)
    votes = torch.stack([case.targets.roll(head, 0) for head in range(3)], 1)
    check(SOFT, replace(case, targets=votes), target)


@pytest.mark.parametrize("scale", [1e-30, 1e30])
def test_the_votes_scale_is_divided_out(target, scale):
    case = case_for(SOFT, target)
    check(SOFT, replace(case, targets=scale * case.targets), target)


def test_votes_get_no_gradient(target):
    logits, votes = torch.rand(2, 4, 3, device=target.device)
    assert not fk.soft_cross_entropy(
        logits, votes.requires_grad_(), backend=target.backend
    ).requires_grad


def test_the_closed_form_is_the_textbooks():
    case = case_for(SOFT, select("reference")[0], heads=None, counted=1.0, dtype=torch.float64)
    logits, weights = case.views[0].requires_grad_(), torch.arange(7.0).double()
    textbook = cross_entropy(logits, case.targets / case.targets.sum(1, keepdim=True), weights)
    (value,), (gradient,) = SOFT.expect(case, [1.0], class_weight=weights)
    exact = value.exact, gradient.exact[:, 0]
    torch.testing.assert_close(
        exact, (textbook, *torch.autograd.grad(textbook, logits)), rtol=1e-12, atol=1e-15
    )


@pytest.mark.parametrize("classes", [7, 200, 4100])
def test_an_infinite_weight_of_what_is_absent_does_no_harm(target, classes):
    case = case_for(SOFT, target, rows=9, classes=classes, counted=None)
    case.targets[:, 2] = case.targets[3] = 0
    weights = {
        "class_weight": 1 / case.targets.sum(0).sign(),
        "sample_weight": 1 / case.targets.sum(1),
    }
    assert all(each.isinf().any() for each in weights.values())
    for upstream in (1.0, -2.0):
        results = check(SOFT, case, target, lambda _, u=upstream: [target.tensor(u)], **weights)
        assert all(each.isfinite().all() for each in results[0] + results[1])


@pytest.mark.parametrize("name", ["targets", "class_weight", "sample_weight"])
@pytest.mark.parametrize("classes", [7, 200])
def test_bad_votes_and_weights(target, name, classes):
    case = case_for(SOFT, target, classes=classes, counted=1.0)
    size = classes if name == "class_weight" else len(case.targets)
    given = case.targets if name == "targets" else torch.ones(size, device=target.device)
    spoiled = [(TypeError, given.tolist()), (ValueError, given[1:]), (ValueError, given[..., None])]
    given.view(-1)[-1] = -0.5
    for error, value in spoiled + [(ValueError, given)] * target.checks_values:
        with pytest.raises(error, match=name):
            run(SOFT, case, target, **{name: value})


def test_class_weights_move_with_their_module(target):
    tensors, weights = SOFT.arguments(case_for(SOFT, target)), torch.arange(7.0)
    module = fk.nn.SoftCrossEntropy(class_weight=weights, backend=target.backend).to(target.device)
    options = {"class_weight": weights.to(target.device), "backend": target.backend}
    assert_same(module(**tensors), fk.soft_cross_entropy(**tensors, **options))
    assert module.to("meta").class_weight.is_meta
