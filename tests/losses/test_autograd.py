"""How every loss behaves in a graph."""

import math
from dataclasses import replace

import pytest
import torch
from parity import losses
from parity.cases import case_for, laid_out
from parity.losses import assert_exact, check, differentiate, each, run, upstream_for
from parity.tolerances import assert_same
from torch.autograd import forward_ad

WEIGHTS = {
    losses.INFORMATION: ("marginal_weight",),
    losses.OVERCLUSTERING: ("supervised_weight", "unsupervised_weight"),
    losses.CLASSIFICATION: ("supervised_weight", "unsupervised_weight"),
    losses.TEMPORAL: ("weight",),
    losses.ENSEMBLE: ("weight",),
}
WITH_TERMS = list(WEIGHTS)[1:]


def only(position):
    def upstream(outputs):
        return [each if at == position else None for at, each in enumerate(upstream_for(outputs))]

    return upstream


@each([*WITH_TERMS, losses.EMA])
@pytest.mark.parametrize("classes", [7, 200])
def test_each_output_is_differentiable_alone(target, loss, classes):
    case = case_for(loss, target, classes=classes)
    weights = dict(zip(WEIGHTS.get(loss, ()), (0.5, 3.0), strict=False))
    for position in range(2 if loss is losses.EMA else 3):
        check(loss, case, target, only(position), **weights)


@each([loss for loss in losses.ALL if len(loss.views) > 1])
@pytest.mark.parametrize("classes", [7, 200])
def test_each_view_is_differentiable_alone(target, loss, classes):
    case = case_for(loss, target, classes=classes)
    outputs, _ = run(loss, case, target)
    call, gradients = loss.bind(case, target.backend), []
    for position, view in enumerate(case.views):

        def of_one(view, position=position):
            results = call(*case.views[:position], view, *case.views[position + 1 :])
            # The reference's unsupervised term does not depend on the negative.
            return [result + 0 * view.nan_to_num().sum() for result in results]

        gradients += differentiate(of_one, [view])[1]
    assert_exact(loss, case, outputs, gradients)


@each([losses.INVERSE, losses.INFORMATION, losses.JOINT, losses.EMA])
@pytest.mark.parametrize("layout", ["transposed", "sliced", "expanded rows"])
def test_upstream_gradients_with_any_strides(target, loss, layout):
    def upstream(outputs):
        return [laid_out(each, layout) for each in upstream_for(outputs)]

    options = {"reduction": "none"} if loss in (losses.INVERSE, losses.INFORMATION) else {}
    check(loss, case_for(loss, target), target, upstream, **options)


@each([loss for loss in losses.ALL if loss is not losses.EMA])
def test_a_loss_scale_is_applied_before_float16_underflows(target, loss):
    def scaled(outputs):
        return [4096 * each for each in upstream_for(outputs)]

    check(loss, case_for(loss, target, rows=600, classes=40, dtype=torch.float16), target, scaled)


@each()
@pytest.mark.parametrize("classes", [7, 200])
def test_backward_twice(target, loss, classes):
    case = case_for(loss, target, classes=classes)
    views = [view.requires_grad_() for view in case.views]
    outputs = loss.bind(case, target.backend)(*views)
    first, second = (
        torch.autograd.grad(outputs, views, upstream_for(outputs), retain_graph=True) for _ in "12"
    )
    assert_same(first, second)


@each()
@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_values_without_a_graph(target, loss, mode):
    case = case_for(loss, target)
    with mode():
        outputs = loss.bind(case, target.backend)(*(view.clone() for view in case.views))
    assert_same(list(outputs), run(loss, case, target)[0])


@each()
def test_outputs_may_be_changed_in_place(target, loss):
    case = case_for(loss, target)
    call = loss.bind(case, target.backend)
    outputs, gradients = differentiate(lambda *views: [o.mul_(2) for o in call(*views)], case.views)
    assert_exact(loss, case, [each / 2 for each in outputs], [each / 2 for each in gradients])


@each([loss for loss in losses.ALL if loss is not losses.EMA])
def test_an_input_changed_before_backward_is_noticed_or_harmless(target, loss):
    case = case_for(loss, target)
    call = loss.bind(case, target.backend)

    def overwriting(*views):
        copies = [view.clone() for view in views]
        outputs = call(*copies)
        copies[0].detach().zero_()
        return outputs

    try:
        results = differentiate(overwriting, case.views)
    except RuntimeError as error:
        assert "inplace" in str(error)
    else:
        assert_exact(loss, case, *results)


@each(list(WEIGHTS))
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64, torch.float16])
def test_tensor_weights_are_constants(target, loss, dtype):
    weights = {name: target.tensor(1.5, dtype=dtype, requires_grad=True) for name in WEIGHTS[loss]}
    case = case_for(loss, target)
    assert not loss.bind(case, target.backend, **weights)(*case.views)[0].requires_grad
    results = run(loss, case, target, **weights)
    assert_exact(loss, case, *results, **dict.fromkeys(weights, 1.5))


def test_a_term_with_no_weight_is_skipped_in_backward(target):
    if not target.fused:
        pytest.skip("autograd multiplies the NaN by 0")
    case = case_for(losses.OVERCLUSTERING, target)
    clean = run(losses.OVERCLUSTERING, case, target, only(0), supervised_weight=0.0)
    case.views[2].fill_(math.nan)
    spoiled = run(losses.OVERCLUSTERING, case, target, only(0), supervised_weight=0.0)
    assert_same(spoiled[1], clean[1])


@each()
def test_second_derivatives_are_right_or_refused(target, loss):
    dtype = torch.float32 if target.fused else torch.float64
    case = case_for(loss, target, rows=3, heads=None, classes=3, dtype=dtype, seed=2)
    views = [view.nan_to_num().requires_grad_() for view in case.views]

    def call(*views):
        return loss.bind(case, target.backend)(*views)[0]

    if target.fused:
        with pytest.raises(RuntimeError, match='backend="reference"'):
            torch.autograd.grad(call(*views).sum(), views, create_graph=True)
    else:
        assert torch.autograd.gradgradcheck(call, views)


@each(losses.FUNCTIONS)
def test_torch_func_goes_to_the_reference(target, loss):
    case = case_for(loss, target)
    outputs, pull_back = torch.func.vjp(loss.bind(case, "auto"), *case.views)
    assert_exact(loss, case, outputs, pull_back(tuple(upstream_for(outputs))))
    if target.fused:
        with pytest.raises(RuntimeError, match=r"torch\.func"):
            torch.func.vjp(loss.bind(case, target.backend), *case.views)


@each(losses.FUNCTIONS)
def test_vmap_matches_a_loop(target, loss):
    case = case_for(loss, target)
    call = loss.bind(case, "auto")
    stacked = [torch.stack([view, 2 * view]) for view in case.views]
    looped = [
        run(loss, replace(case, views=views), target)[0][0] for views in zip(*stacked, strict=True)
    ]
    torch.testing.assert_close(torch.func.vmap(call)(*stacked)[0], torch.stack(looped))


@each(losses.FUNCTIONS)
def test_forward_mode_matches_the_gradient(target, loss):
    case = case_for(loss, target)
    tangent = upstream_for(case.views)[0]
    with forward_ad.dual_level():
        dual = forward_ad.make_dual(case.views[0], tangent)
        slope = forward_ad.unpack_dual(loss.bind(case, "auto")(dual, *case.views[1:])[0]).tangent
    _, gradients = run(loss, case, target, only(0))
    torch.testing.assert_close(
        (slope * upstream_for([slope])[0]).sum(), (gradients[0] * tangent).sum()
    )
