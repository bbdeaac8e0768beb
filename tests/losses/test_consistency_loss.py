import math

import pytest
import torch
from hypothesis import strategies as st
from parity import strategies
from parity.cases import KINDS, case_for
from parity.losses import KL, MSE, PSEUDO_LABEL, assert_exact, check, differentiate, each, run
from parity.tolerances import assert_near

import fuzzykernels as fk

each_kind = each([MSE, KL, PSEUDO_LABEL])


@each_kind
def test_agrees_with_the_oracle(target, loss):
    # A student that rules out a class of the teacher's is infinitely far from it.
    kinds = tuple(kind for kind in KINDS if loss is not KL or kind != "minus infinity")
    strategies.check_generated(
        loss,
        target,
        kinds,
        reduction=strategies.reductions,
        temperature=st.sampled_from([1.0, 0.4, 2]),
        student_temperature=st.sampled_from([1.0, 1, 0.3, 4]),
        threshold=st.sampled_from([0.0, 0.0, 0.37, 0.95]),
    )


@pytest.mark.parametrize(
    ("kind", "temperature", "values"),
    [
        ("mse", 1.0, [0.01, 0.01]),
        ("kl", 1.0, [0.044403, 0.028168]),
        ("kl", 0.5, [0.010890, 0.006681]),
        ("pseudo_label", 0.5, [0.105361, 0.223144]),
    ],
)
def test_worked_values(target, kind, temperature, values):
    student, teacher = target.tensor([[[0.9, 0.1], [0.2, 0.8]], [[0.8, 0.2], [0.3, 0.7]]]).log()
    options = {"kind": kind, "temperature": temperature, "backend": target.backend}
    assert_near(fk.consistency_loss(student, teacher, reduction="none", **options), values, 2e-6)
    assert_near(fk.consistency_loss(student, teacher, threshold=0.75, **options), values[0] / 2)


@each_kind
@pytest.mark.parametrize("classes", [7, 70, 200])
def test_an_upstream_gradient_of_one(target, loss, classes):
    case = case_for(loss, target, rows=70, classes=classes)
    check(loss, case, target, lambda outputs: [target.tensor(1.0)], threshold=0.37)


@each_kind
def test_a_class_that_both_rule_out_adds_nothing(target, loss):
    case = case_for(loss, target)
    for view in case.views:
        view[..., 2] = -math.inf
    outputs, gradients = check(loss, case, target, temperature=0.5)
    assert all(result.isfinite().all() for result in outputs + gradients)


@each_kind
@pytest.mark.parametrize("threshold", [0.0, 0.37])
def test_a_teacher_with_no_softmax_gives_nan(target, loss, threshold):
    for value in (math.nan, math.inf):
        case = case_for(loss, target, counted=1.0)
        case.views[1][5, 0, 3] = value
        (output,), (gradient, _) = run(loss, case, target, threshold=threshold)
        assert output.isnan()
        assert gradient[5, 0].isnan().any()


@each_kind
def test_a_threshold_is_met_by_an_equal_confidence(target, loss):
    student, teacher = target.tensor([[0.0, 1.0]]), target.tensor([[0.0, 0.0]])
    options = dict(loss.fixed) | {"backend": target.backend}
    assert fk.consistency_loss(student, teacher, threshold=0.5, **options) > 0
    assert fk.consistency_loss(student, teacher, threshold=0.501, **options) == 0


@each([MSE, KL])
def test_a_student_equal_to_its_teacher_has_no_gradient(target, loss):
    view = case_for(loss, target, counted=None).views[0].requires_grad_()
    output = fk.consistency_loss(view, view.detach(), **dict(loss.fixed), backend=target.backend)
    assert torch.autograd.grad(output, view)[0].abs().max() < (1e-15 if target.fused else 1e-8)


@each_kind
@pytest.mark.parametrize("classes", [7, 4100])
def test_tensors_that_a_schedule_changes_before_the_backward_pass(target, loss, classes):
    case = case_for(loss, target, rows=5, heads=2, classes=classes)
    numbers = {
        "threshold": 0.5 if classes == 7 else 0.05,
        "temperature": 0.5,
        "student_temperature": 2.0,
    }
    tensors = {name: target.tensor(value) for name, value in numbers.items()}

    def call(*views):
        outputs = loss.bind(case, target.backend, **tensors)(*views)
        for tensor in tensors.values():
            tensor.fill_(0.9)
        return outputs

    assert_exact(loss, case, *differentiate(call, case.views), **numbers)


@pytest.mark.parametrize(
    ("name", "value"),
    [("threshold", 95.0), ("temperature", 0.0), ("student_temperature", math.nan)],
)
def test_a_tensor_out_of_bounds(target, name, value):
    if not target.checks_values:
        pytest.skip("the check would cost a sync")
    with pytest.raises(ValueError, match=rf"^{name} is"):
        run(KL, case_for(KL, target), target, **{name: target.tensor(value)})
