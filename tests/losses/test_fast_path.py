"""The gradients that are found during the forward pass, which serve a total's backward()."""

import functools
import math

import pytest
import torch
from parity import losses
from parity.cases import Recipe, case_for
from parity.losses import check, each, run, upstream_for
from parity.tolerances import assert_same

import fuzzykernels as fk
from fuzzykernels import backends
from fuzzykernels.losses.dispatch import DECLARED

WITH_TERMS = [losses.OVERCLUSTERING, losses.CLASSIFICATION, losses.TEMPORAL, losses.ENSEMBLE]
SERVED = [losses.INVERSE, losses.INFORMATION, *WITH_TERMS]
WITHOUT_JOINT = [losses.INVERSE, losses.TEMPORAL, losses.ENSEMBLE]


@pytest.fixture(autouse=True)
def fused(target):
    if not target.fused:
        pytest.skip("only kernels do this")


@pytest.fixture
def no_second_pass(target, monkeypatch):
    if target.backend != "cpu":
        pytest.skip("a GPU's backward pass is always launched")
    monkeypatch.delattr(backends.kernels("cpu"), "backward")


def total_times(scale):
    return lambda outputs: [torch.full_like(outputs[0], scale), *[None] * (len(outputs) - 1)]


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


@each(WITHOUT_JOINT)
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
    fk.overclustering_loss(*case.views, mask=case.mask, backend="cpu").total.backward()
    assert_same(view.grad, gradients[position])


@each(WITHOUT_JOINT)
@pytest.mark.parametrize(
    "recipe",
    [
        Recipe(rows=37, classes=10),
        Recipe(rows=37, classes=70, counted=None, layouts=("misaligned",) * 4),
        Recipe(rows=600, heads=None, classes=3, dtype=torch.bfloat16),
    ],
    ids=lambda recipe: str(recipe.classes),
)
def test_a_gradient_of_one_reads_no_input_again(target, loss, recipe):
    if target.backend == "cpu" and recipe.dtype != torch.float32:
        pytest.skip("the CPU does this in float32 alone")
    case = recipe.build(loss, target)
    spoiled = case.map(torch.clone)

    def call(*views):
        outputs = loss.bind(spoiled, target.backend, **options)(*views)
        for view in views:
            view.data.fill_(math.nan)  # unseen by autograd
        return outputs

    options = {} if loss is losses.INVERSE else {"weight": target.tensor(0.3)}
    results = losses.differentiate(call, spoiled.views, total_times(1.0))
    losses.assert_exact(loss, case, *results, total_times(1.0), **options)


@each(WITHOUT_JOINT)
@pytest.mark.parametrize(
    "slopes", [(-2.5, None, None), (1, 0.5, None), (1, None, 2), (None, 1, None)]
)
def test_any_other_gradient_is_computed(target, loss, slopes):
    def upstream(outputs):
        given = slopes if len(outputs) == 3 else [sum(filter(None, slopes))]
        return [slope and target.tensor(float(slope)) for slope in given]

    check(loss, case_for(loss, target, rows=37), target, upstream)


@each(SERVED)
@pytest.mark.parametrize("scale", [1, 3])
def test_a_second_backward_gives_the_same_bits(target, loss, scale):
    case = case_for(loss, target, rows=40)
    views = [view.requires_grad_() for view in case.views]
    total = scale * loss.bind(case, target.backend)(*views)[0]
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


@pytest.mark.parametrize("needed", [(False, False), (False, True)])
def test_no_gradient_is_computed_where_none_is_needed(target, needed):
    p, q = (torch.zeros(3, 4, device=target.device, requires_grad=need) for need in needed)
    forward = backends.kernels(target.backend).forward
    call = DECLARED["inverse_cross_entropy"].call(p, q)
    *_, gradients = forward(call, True)
    written = [gradient is not None for gradient in gradients or [None] * 3]
    assert written == [needed[0], False, needed[1]]
    assert forward(call, False)[3] is None


@pytest.mark.filterwarnings("ignore")
def test_a_jit_trace_reads_its_new_inputs(target):
    p, q, other = case_for(losses.OVERCLUSTERING, target, counted=None).views
    loss = functools.partial(fk.inverse_cross_entropy, backend=target.backend)
    traced = torch.jit.trace(lambda p, q: loss(p, q), (p.requires_grad_(), q))
    torch.testing.assert_close(traced(other, q), loss(other, q))


@pytest.mark.parametrize(("samples", "classes"), [(7, 4), (5, 3)])
def test_an_ensemble_refuses_the_whole_state_of_another_size(target, samples, classes):
    ensemble, other = (
        fk.TemporalEnsemble(*size, backend=target.backend).to(target.device)
        for size in ((5, 4), (samples, classes))
    )
    ensemble.averages, ensemble.counts = other.averages, other.counts
    logits = torch.zeros(2, classes, device=target.device, requires_grad=True)
    rows = target.tensor([0, 1])
    with pytest.raises(ValueError, match="the ensemble"):
        ensemble(logits, rows, rows)
    assert not ensemble.counts.any()
