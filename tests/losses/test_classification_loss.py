import math
from dataclasses import replace

import pytest
import torch
from parity import strategies
from parity.cases import case_for, worked_views
from parity.losses import CLASSIFICATION, check
from parity.tolerances import assert_near

import fuzzykernels as fk


def test_agrees_with_the_oracle(target):
    weights = strategies.weights(target)
    strategies.check_generated(
        CLASSIFICATION, target, supervised_weight=weights, unsupervised_weight=weights
    )


def test_worked_values(target):
    terms = fk.classification_loss(
        *worked_views(target), target.tensor([-1, 0]), from_logits=False, backend=target.backend
    )
    assert isinstance(terms, fk.LossTerms)
    assert_near(terms.supervised, -math.log(0.2))
    assert_near(terms.unsupervised, -0.063641)


def test_the_supervised_term_is_torchs_cross_entropy(target):
    case = case_for(CLASSIFICATION, target, heads=None)
    terms = fk.classification_loss(*case.views, case.labels, backend=target.backend)
    theirs = torch.nn.functional.cross_entropy(
        case.views[0], case.labels.clamp(min=-1), ignore_index=-1
    )
    torch.testing.assert_close(terms.supervised, theirs)


@pytest.mark.parametrize("dtype", [torch.int32, torch.int16, torch.int8, torch.uint8])
def test_takes_every_integer_type(target, dtype):
    case = case_for(CLASSIFICATION, target, counted=0.7 if dtype.is_signed else 1.0)
    check(CLASSIFICATION, replace(case, labels=case.labels.to(dtype)), target)


def test_a_label_on_an_impossible_class_is_infinite(target):
    logits = target.tensor([[0.0, -math.inf, 1.0]])
    terms = fk.classification_loss(logits, logits, target.tensor([1]), backend=target.backend)
    assert terms.supervised == math.inf
    assert terms.unsupervised.isfinite()
