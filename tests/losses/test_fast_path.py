"""The gradients that the CPU finds during the forward pass, which serve a total's backward()."""

import math

import pytest
import torch
from parity import losses
from parity.cases import Recipe, case_for
from parity.losses import check, each, run, upstream_for
from parity.tolerances import assert_same

import fuzzykernels as fk
from fuzzykernels import _cpu
from fuzzykernels.losses.fused import at_once

WITH_TERMS = [losses.OVERCLUSTERING, losses.CLASSIFICATION, losses.TEMPORAL, losses.ENSEMBLE]
SERVED = [losses.INVERSE, losses.INFORMATION, *WITH_TERMS]


@pytest.fixture(autouse=True)
def on_the_cpu_backend(target):
    if target.backend != "cpu":
        pytest.skip("only the C++ kernels do this")


@pytest.fixture
def no_second_pass(monkeypatch):
    for name in ("pair_gradients", "temporal_gradient"):
        monkeypatch.delattr(_cpu, name)


def total_times(scale):
    return lambda outputs: [torch.tensor(scale), *[None] * (len(outputs) - 1)]


@each(SERVED)
@pytest.mark.parametrize(
    "recipe",
    [
        Recipe(rows=1, heads=None, classes=2, counted=None),
        Recipe(rows=48, classes=3, kind="tied"),
        Recipe(rows=130, heads=5, classes=10, kind="near uniform"),
        Recipe(rows=531, heads=2, classes=70, kind="confident"),
        Recipe(rows=37, classes=48, kind="minus infinity"),
        Recipe(rows=37, classes=60, layouts=("transposed", "sliced", "offset", "contiguous")),
        Recipe(rows=37, heads=2, classes=192, kind="extreme"),
        Recipe(rows=35, heads=210, classes=10),  # Too many to keep the probabilities of.
    ],
    ids=lambda recipe: f"{recipe.rows}x{recipe.heads}x{recipe.classes}",
)
def test_exact_with_no_second_pass(target, no_second_pass, loss, recipe):
    check(loss, recipe.build(loss, target), target, total_times(-2.5))


@each([losses.INVERSE, losses.TEMPORAL, losses.ENSEMBLE])
@pytest.mark.parametrize("kind", ["ordinary", "tied", "confident", "minus infinity", "extreme"])
@pytest.mark.parametrize("classes", [193, 208])
def test_rows_that_lie_along_the_lanes(target, no_second_pass, loss, kind, classes):
    case = case_for(loss, target, rows=5, heads=2, classes=classes, kind=kind)
    check(loss, case, target, total_times(1.0))


@each([losses.OVERCLUSTERING, losses.CLASSIFICATION])
@pytest.mark.parametrize("weights", [(0, 1), (1.0, 0.0), (0.5, -3.0)])
def test_a_term_has_its_value_whatever_its_weight(target, no_second_pass, loss, weights):
    options = dict(zip(("supervised_weight", "unsupervised_weight"), weights, strict=True))
    check(loss, case_for(loss, target, rows=40), target, total_times(1.0), **options)


@pytest.mark.parametrize("position", [0, 1, 2])
def test_one_view_that_needs_a_gradient(target, no_second_pass, position):
    case = case_for(losses.OVERCLUSTERING, target, rows=40)
    _, gradients = run(losses.OVERCLUSTERING, case, target, total_times(1.0))
    view = case.views[position].requires_grad_()
    fk.overclustering_loss(*case.views, mask=case.mask).total.backward()
    assert_same(view.grad, gradients[position])


@each(SERVED)
def test_a_second_backward_gives_the_same_bits(target, loss):
    case = case_for(loss, target, rows=40)
    views = [view.requires_grad_() for view in case.views]
    total = 3 * loss.bind(case, "cpu")(*views)[0]
    first, second = (torch.autograd.grad(total, views, retain_graph=keep) for keep in (True, False))
    assert_same(first, second)
    with pytest.raises(RuntimeError, match="second time"):
        torch.autograd.grad(total, views)


@pytest.mark.parametrize("scale", [0.0, math.inf])
def test_masked_rows_stay_zero_under_any_scale(target, scale):
    case = case_for(losses.INVERSE, target)
    _, gradients = run(losses.INVERSE, case, target, total_times(scale))
    assert not any(gradient[~case.mask].any() for gradient in gradients)


@pytest.mark.parametrize("layout", ["contiguous", "transposed", "expanded rows"])
@pytest.mark.parametrize("used", [(0, 1), (0,), (1,)])
def test_the_average_of_matrices(target, layout, used):
    def upstream(outputs):
        return [each if at in used else None for at, each in enumerate(upstream_for(outputs))]

    case = case_for(losses.EMA, target, rows=70, heads=None, classes=33, layouts=(layout,) * 4)
    check(losses.EMA, case, target, upstream, momentum=0.9, step=3)


def test_no_gradient_is_computed_where_none_is_needed(target):
    inputs = (*[torch.zeros(3, 4)] * 2, None, None, None)
    assert at_once.of_pair(at_once.INFORMATION, inputs, (1, 1, 1, 0), "mean", None, "cpu") is None


@pytest.mark.filterwarnings("ignore")
def test_a_jit_trace_reads_its_new_inputs(target):
    p, q, other = torch.randn(3, 5, 4, generator=torch.Generator().manual_seed(0))
    traced = torch.jit.trace(lambda p, q: fk.inverse_cross_entropy(p, q), (p.requires_grad_(), q))
    torch.testing.assert_close(traced(other, q), fk.inverse_cross_entropy(other, q))


@pytest.mark.parametrize(("samples", "classes"), [(7, 4), (5, 3)])
def test_an_ensemble_refuses_the_whole_state_of_another_size(target, samples, classes):
    ensemble, other = fk.TemporalEnsemble(5, 4), fk.TemporalEnsemble(samples, classes)
    ensemble.averages, ensemble.counts = other.averages, other.counts
    logits, rows = torch.zeros(2, classes, requires_grad=True), torch.arange(2)
    with pytest.raises(ValueError, match="the ensemble"):
        ensemble(logits, rows, rows)
    assert not ensemble.counts.any()
