import pytest
import torch
from parity import strategies
from parity.cases import case_for, worked_views
from parity.losses import JOINT, check, run
from parity.tolerances import assert_near, assert_same

import fuzzykernels as fk


def test_agrees_with_the_oracle(target):
    strategies.check_generated(JOINT, target)


def test_worked_value(target):
    joint = fk.joint_distribution(*worked_views(target), from_logits=False, backend=target.backend)
    assert_near(joint, [[0.39, 0.16], [0.16, 0.29]])


@pytest.mark.parametrize("classes", [7, 200])
def test_is_symmetric_to_the_bit_and_sums_to_one(target, classes):
    (joint,), _ = run(JOINT, case_for(JOINT, target, classes=classes), target)
    assert_same(joint, joint.mT)
    assert_near(joint.double().sum((1, 2)), [1, 1, 1])


def test_takes_an_expanded_upstream_gradient(target):
    def by_column(outputs):
        return [torch.arange(7.0, device=target.device).expand_as(outputs[0])]

    check(JOINT, case_for(JOINT, target), target, by_column)
