import math
from dataclasses import replace

import pytest
import torch
from parity import strategies
from parity.cases import case_for
from parity.losses import TEMPORAL, check
from parity.tolerances import assert_near

import fuzzykernels as fk


def test_agrees_with_the_oracle(target):
    strategies.check_generated(TEMPORAL, target, weight=strategies.weights(target))


def test_worked_values(target):
    logits, targets = target.tensor([[0.0, 0.0]]), target.tensor([[0.9, 0.1]])
    terms = fk.temporal_ensembling_loss(
        logits, targets, target.tensor([1]), weight=10, backend=target.backend
    )
    assert isinstance(terms, fk.LossTerms)
    assert_near(torch.stack(terms), [math.log(2) + 1.6, math.log(2), 0.16])


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_16_bit_logits_take_float32_targets(target, dtype):
    case = case_for(TEMPORAL, target)
    check(TEMPORAL, replace(case, views=(case.views[0].to(dtype),)), target, weight=30.0)


def test_no_gradient_reaches_the_targets(target):
    case = case_for(TEMPORAL, target)
    logits, targets = case.views[0].requires_grad_(), case.targets.requires_grad_()
    terms = fk.temporal_ensembling_loss(logits, targets, case.labels, backend=target.backend)
    terms.total.backward()
    assert logits.grad.any()
    assert targets.grad is None
