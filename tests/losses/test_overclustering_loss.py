import pytest
import torch
from parity import strategies
from parity.cases import case_for, worked_views
from parity.losses import OVERCLUSTERING, check, differentiate, run
from parity.tolerances import assert_near, assert_same

import fuzzykernels as fk


def test_agrees_with_the_oracle(target):
    weights = strategies.weights(target)
    strategies.check_generated(
        OVERCLUSTERING, target, supervised_weight=weights, unsupervised_weight=weights
    )


@pytest.mark.parametrize("kind", ["ordinary", "near uniform", "confident"])
@pytest.mark.parametrize(("rows", "classes"), [(130, 10), (390, 60)])
def test_the_papers_shapes(target, kind, rows, classes):
    case = case_for(OVERCLUSTERING, target, rows=rows, heads=5, classes=classes, kind=kind)
    check(OVERCLUSTERING, case, target)


def test_worked_values(target):
    a, b = worked_views(target)
    terms = fk.overclustering_loss(
        a, b, b, supervised_weight=2, from_logits=False, backend=target.backend
    )
    assert isinstance(terms, fk.LossTerms)
    assert_near(terms.supervised, 1.196821)
    assert_near(terms.unsupervised, -0.063641)
    assert_near(terms.total, 2 * 1.196821 - 0.063641, atol=2e-6)


def test_the_mask_leaves_the_unsupervised_term_alone(target):
    case = case_for(OVERCLUSTERING, target, counted=0.0)
    (_, supervised, unsupervised), gradients = check(OVERCLUSTERING, case, target)
    assert supervised == 0
    assert unsupervised < -0.05
    assert not gradients[2].any()


def test_one_tensor_may_be_several_views(target):
    case = case_for(OVERCLUSTERING, target, counted=None)
    view = case.views[0]
    call = OVERCLUSTERING.bind(case, target.backend)
    outputs, (gradient,) = differentiate(lambda one: call(one, one, one), [view])
    apart, gradients = run(OVERCLUSTERING, case.map(lambda _: view.clone()), target)
    assert_same(outputs, apart)
    torch.testing.assert_close(gradient, sum(gradients), rtol=1e-5, atol=1e-8)
