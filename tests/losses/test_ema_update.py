from functools import partial

import pytest
import torch
from hypothesis import strategies as st
from parity import strategies
from parity.cases import DTYPES, case_for, laid_out, with_view
from parity.losses import EMA, check, differentiate
from parity.tolerances import assert_near

import fuzzykernels as fk


def test_agrees_with_the_oracle(target):
    strategies.check_generated(
        EMA,
        target,
        kinds=("ordinary", "near uniform", "extreme"),
        momentum=st.sampled_from([0.6, 0, 0.5, 0.999, 1 - 1e-6]),
        step=st.sampled_from([1, 2, 7, 1000, 2**40]),
    )


def test_worked_values(target):
    state = target.tensor([[0.0, 0.0]])
    for step, values in enumerate(([[0.9, 0.1]], [[0.5, 0.5]]), 1):
        state, corrected = fk.ema_update(
            state, target.tensor(values), step=step, backend=target.backend
        )
    assert_near(state, [[0.416, 0.224]])
    assert_near(corrected, [[0.65, 0.35]])


@pytest.mark.parametrize("heads", [None, 3])
@pytest.mark.parametrize("dtype", [torch.int64, torch.int32])
def test_a_count_for_each_row(target, heads, dtype):
    case = case_for(EMA, target, heads=heads)
    steps = torch.arange(1, len(case.views[0]) + 1, dtype=dtype, device=target.device)
    check(EMA, case, target, momentum=0.9, step=laid_out(steps, "sliced"))
    check(EMA, case, target, momentum=0.9, step=steps[4])


@pytest.mark.parametrize("dtype", DTYPES[1:])
def test_a_float32_ensemble_takes_16_bit_values(target, dtype):
    case = case_for(EMA, target)
    check(EMA, with_view(case, 1, case.views[1].to(dtype)), target, step=3)


@pytest.mark.parametrize("shape", [(), (0,), (37,), (3, 0, 2), (2, 3, 5, 7), (2, 1, 3, 2, 9)])
@pytest.mark.parametrize("layout", ["contiguous", "transposed", "sliced"])
def test_any_shape(target, shape, layout):
    torch.manual_seed(0)
    views = [laid_out(each, layout) for each in torch.randn(2, *shape, device=target.device)]
    steps = torch.arange(1, 1 + (shape or (1,))[0], device=target.device)
    for step in (3, steps):
        bias = 1 - 0.6 ** (
            step if step is not steps else steps.view(shape[:1] + (1,) * len(shape[1:]))
        )

        def eager(old, new, bias=bias):
            return (mean := 0.6 * old + 0.4 * new), mean / bias

        fused = partial(fk.ema_update, step=step, backend=target.backend)
        torch.testing.assert_close(differentiate(fused, views), differentiate(eager, views))


def test_counts_may_advance_before_the_backward_pass(target):
    values, steps = target.tensor([[0.9, 0.1]], requires_grad=True), target.tensor([1])
    _, corrected = fk.ema_update(
        torch.zeros_like(values), values, step=steps, backend=target.backend
    )
    steps += 1
    corrected.sum().backward()
    assert_near(values.grad, [[1.0, 1.0]])


def test_a_count_below_one(target):
    values = torch.ones(2, 3, device=target.device)

    def call():
        return fk.ema_update(values, values, step=target.tensor([1, 0]), backend=target.backend)

    if target.checks_values:
        with pytest.raises(ValueError, match=r"\bstep\b"):
            call()
    else:
        assert call()[1].isnan().all(1).tolist() == [False, True]


@pytest.mark.parametrize("order", [(1, 0), (0, 2, 3, 1), (2, 0, 1)])
@pytest.mark.parametrize("has_counts", [False, True])
def test_the_results_are_laid_out_as_the_ensemble_is(target, order, has_counts):
    shape = (5, 3, 4, 2)[: len(order)]
    ensemble = torch.empty_permuted(shape, order, device=target.device).normal_()
    step = torch.arange(1, 6, device=target.device) if has_counts else 3
    for values in (2 * ensemble, 2 * ensemble.contiguous()):
        results = fk.ema_update(ensemble, values, step=step, backend=target.backend)
        assert [each.stride() for each in results] == [ensemble.stride()] * 2
        torch.testing.assert_close(results[0], 1.4 * ensemble)
