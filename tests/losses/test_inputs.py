"""What every loss does with the memory, types and special values of its inputs."""

import math
from dataclasses import replace

import pytest
import torch
from parity import losses
from parity.cases import DTYPES, LAYOUTS, case_for, with_view
from parity.losses import assert_exact, check, each, run
from parity.tolerances import assert_same


@each()
@pytest.mark.parametrize("layout", LAYOUTS[1:])
def test_any_strides(target, loss, layout):
    for dtype in DTYPES:
        case = case_for(loss, target, classes=19, dtype=dtype, layouts=(layout,) * 4)
        assert not case.views[0].is_contiguous() or case.views[0].data_ptr() % 16
        check(loss, case, target)


@each()
def test_a_lazily_negated_view(target, loss):
    case = case_for(loss, target)
    negated = torch.complex(case.views[0], case.views[0].neg()).conj().imag
    assert negated.is_neg()
    check(loss, with_view(case, 0, negated), target)


@each()
@pytest.mark.parametrize("classes", [7, 200])
def test_inputs_are_not_overwritten(target, loss, classes):
    for from_logits in (True, False):
        case = case_for(loss, target, classes=classes, from_logits=from_logits)
        before = case.map(torch.clone)
        run(loss, case, target)
        assert_same(vars(case), vars(before))


@each()
def test_nan_in_gives_nan_out(target, loss):
    for classes in (7, 200):
        for from_logits in (True, False):
            for position in range(len(loss.views)):
                case = case_for(loss, target, classes=classes, counted=1.0, from_logits=from_logits)
                case.views[position][5, ..., -1] = math.nan
                outputs, gradients = run(loss, case, target)
                assert outputs[0].isnan().any()
                assert loss is losses.EMA or any(each[5].isnan().any() for each in gradients)


@each([loss for loss in losses.ALL if loss is not losses.EMA])
@pytest.mark.parametrize("value", [math.inf, -math.inf])
def test_a_row_with_no_softmax_gives_nan(target, loss, value):
    for position in range(len(loss.views)):
        case = case_for(loss, target, counted=1.0)
        case.views[position][5] = value
        assert run(loss, case, target)[0][0].isnan().any()


@each([loss for loss in losses.ALL if loss.masked])
@pytest.mark.parametrize("classes", [7, 200])
@pytest.mark.parametrize("from_logits", [True, False])
def test_masked_rows_may_hold_anything(target, loss, classes, from_logits):
    case = case_for(loss, target, classes=classes, from_logits=from_logits)
    with_nan = check(loss, case, target)
    for value in (math.inf, -math.inf, -5.0, 1.0):
        for position in loss.masked:
            case.views[position][~case.mask] = value
        assert_same(run(loss, case, target), with_nan)
    assert not any(with_nan[1][position][~case.mask].any() for position in loss.masked)


@each([loss for loss in losses.ALL if loss is not losses.ENSEMBLE])
def test_float64_goes_to_the_reference(loss, target):
    case = case_for(loss, target, dtype=torch.float64)
    results = run(loss, case, replace(target, backend="auto"))
    assert_exact(loss, case, *results)
    if target.fused:
        with pytest.raises(RuntimeError, match="float64"):
            run(loss, case, target)


@each()
@pytest.mark.parametrize("dtype", DTYPES[1:])
def test_autocast_changes_nothing(target, loss, dtype):
    for classes in (7, 200):
        for given in (dtype, torch.float32):
            case = case_for(loss, target, classes=classes, dtype=given)
            with torch.autocast(target.device, dtype):
                results = run(loss, case, target)
            assert_exact(loss, case, *results)


@each(losses.PAIRS)
def test_autocast_may_mix_types(target, loss):
    case = case_for(loss, target)
    case = with_view(case, 1, case.views[1].bfloat16())
    with torch.autocast(target.device, torch.bfloat16):
        results = run(loss, case, target)
    assert_exact(loss, case, *results)


@each([losses.INFORMATION, losses.JOINT])
def test_coarse_matrix_products_are_not_used(target, loss):
    before = torch.get_float32_matmul_precision()
    torch.set_float32_matmul_precision("medium")
    try:
        check(loss, case_for(loss, target, rows=64, classes=200), target)
        assert torch.get_float32_matmul_precision() == "medium"
    finally:
        torch.set_float32_matmul_precision(before)


def test_an_inherited_precision_stays_inherited(target):
    matmul = (torch.backends.cuda if target.device == "cuda" else torch.backends.mkldnn).matmul
    matmul.fp32_precision = "none"
    with torch.backends.flags(fp32_precision="tf32"):
        check(losses.INFORMATION, case_for(losses.INFORMATION, target, classes=200), target)
        assert matmul.fp32_precision == "tf32"
    assert matmul.fp32_precision == "none"


@each([loss for loss in losses.ALL if "labels" in loss.takes])
def test_any_negative_label_means_unlabelled(target, loss):
    case = case_for(loss, target)
    results = run(loss, case, target)
    for value in (-100, -(2**32), -(2**63)):
        labels = case.labels.masked_fill(case.labels < 0, value)
        assert_same(run(loss, replace(case, labels=labels), target), results)


@each([loss for loss in losses.ALL if "labels" in loss.takes])
@pytest.mark.parametrize(
    "dtype", [torch.uint8, torch.uint16, torch.uint32, torch.uint64, torch.int16]
)
def test_labels_of_any_integer_type(target, loss, dtype):
    case = case_for(loss, target, counted=1.0)
    assert_same(
        run(loss, replace(case, labels=case.labels.to(dtype)), target), run(loss, case, target)
    )
