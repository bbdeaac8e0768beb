"""Mutual information between nearby pixels, against a sum over each shift in float64."""

import math
from dataclasses import replace

import pytest
import torch
from hypothesis import strategies as st
from parity import oracle, strategies, tolerances
from parity.cases import DTYPES, laid_out
from parity.losses import differentiate, upstream_for
from parity.targets import Target
from parity.tolerances import assert_same, assert_within

import fuzzykernels as fk
from fuzzykernels.bench import peers
from fuzzykernels.losses.mutual_information import correlations, shifts

REFERENCE = Target("reference", "reference")


@pytest.fixture(params=["one joint", "per shift", "transformed"])
def per_shift(request, monkeypatch):
    """On the CPU, a joint for each shift is found by plain sums or by transforms."""
    target = request.getfixturevalue("target") if "target" in request.fixturenames else REFERENCE
    if request.param == "transformed" and target.backend != "cpu":
        pytest.skip("it has no other way")
    monkeypatch.setattr(correlations, "_PRODUCT_TIME", 1e9 * (request.param == "transformed"))
    return request.param != "one joint"


def images(target, shape, spread=2.0, dtype=torch.float32):
    """Two views that share patches of a class, so that nearby pixels tell of each other."""
    random = torch.Generator().manual_seed(0)
    patches = torch.randn(*shape[:2], *(size // 4 + 1 for size in shape[2:]), generator=random)
    shared = patches.repeat_interleave(4, 2).repeat_interleave(4, 3)[..., : shape[2], : shape[3]]
    views = spread * (shared + 0.2 * torch.randn(2, *shape, generator=random))
    return list(views.to(target.device, dtype))


def fused(target, **options):
    options |= {"class_dim": 1, "backend": target.backend}
    return lambda x, y: [fk.mutual_information_loss(x, y, **options)]


def check(target, views, radius, per_shift, mask=None, from_logits=True, weight=1.0, wrap=None):
    options = {"radius": radius, "per_shift": per_shift, "from_logits": from_logits}
    call = fused(target, mask=mask, marginal_weight=weight, **options)
    (loss,), gradients = differentiate(wrap(call) if wrap else call, views)
    mask = torch.ones_like(views[0][:, 0], dtype=torch.bool) if mask is None else mask

    def exact(*pair):
        pair = [view.softmax(1) if from_logits else view for view in pair]
        return [oracle.shifted_information(*pair, mask.cpu(), radius, per_shift, weight)]

    doubles = [view.cpu().double().nan_to_num() for view in views]
    slope = upstream_for([loss])[0].cpu().double()
    (value,), slopes = differentiate(exact, doubles, lambda outputs: [slope])
    assert loss.dtype == torch.float32
    assert_within(loss, tolerances.information_value(value), "the loss")
    bounds = tolerances.shifted_gradients(slopes, int(mask.sum()))
    for gradient, bound in zip(gradients, bounds, strict=True):
        assert_within(gradient, bound, "a gradient")


def test_agrees_with_the_oracle(target, per_shift):
    def agrees(shape, radius, spread, dtype, layout, counted, from_logits, weight):
        views, mask = images(target, shape, spread, dtype), None
        if not from_logits:
            views = [(0.98 * view.softmax(1) + 0.02 / shape[1]) for view in views]
        if counted is not None:
            drawn = torch.rand(shape[0], *shape[2:], generator=torch.Generator().manual_seed(0))
            mask = (drawn < counted).to(target.device)
            views = [view.masked_fill(~mask[:, None], math.nan) for view in views]
        views = [laid_out(view, layout) for view in views]
        check(target, views, radius, per_shift, mask, from_logits, weight)

    shapes = [
        (2, 3, 9, 11),
        (1, 15, 6, 19),
        (3, 2, 1, 17),
        (2, 9, 13, 2),
        (1, 4, 1, 1),
        (0, 3, 4, 4),
    ]
    strategies.for_all(
        replace(target, examples=target.examples // 2),
        agrees,
        shape=st.sampled_from(shapes),
        radius=st.sampled_from([1, 2, 3, 5]),
        spread=st.sampled_from([2.0, 2.0, 15.0]),
        dtype=st.sampled_from((torch.float32, *DTYPES)),
        layout=st.sampled_from(["contiguous", "transposed", "sliced", "misaligned"]),
        counted=st.sampled_from([None, 0.7, 0.1, 0.0]),
        from_logits=st.sampled_from([True, True, False]),
        weight=st.sampled_from([1.0, 1.5]),
    )


@pytest.mark.parametrize("spread", [2.0, 30.0, 300.0])
def test_confident_predictions_at_the_published_radius(target, per_shift, spread):
    shape = (2, 6, 41, 70) if target.max_elements > 2**12 else (1, 4, 24, 26)
    check(target, images(target, shape, spread), 10, per_shift)


@pytest.mark.parametrize(
    ("shape", "radius"), [((1, 128, 5, 9), 1), ((1, 2, 3, 600), 4), ((1, 2, 150, 5), 4)]
)
def test_the_most_classes_and_long_sides(target, per_shift, shape, radius):
    check(target, images(target, shape), radius, per_shift)


def test_the_largest_radius(target):
    views = images(target, (1, 3, 9, 140))
    results = [
        differentiate(fused(each, radius=64), views)
        for each in (target, replace(target, backend="reference"))
    ]
    torch.testing.assert_close(*results, rtol=1e-4, atol=1e-8)


def test_images_are_taken_a_few_at_a_time(target, per_shift, monkeypatch):
    for name in ("_CPU_ELEMENTS", "_GPU_ELEMENTS"):
        monkeypatch.setattr(shifts, name, 2 * 3 * 6 * 7)
    views = images(target, (5, 3, 6, 7))
    check(target, views, 2, per_shift, views[0][:, 0] > -1)


def test_the_oracle_and_the_reference_are_the_published_convolution(per_shift):
    views = images(REFERENCE, (2, 5, 24, 31), 30.0, torch.float64)
    mask = torch.ones(2, 24, 31, dtype=torch.bool)
    published = differentiate(
        lambda x, y: [peers.convolved_information(x.softmax(1), y.softmax(1), 4, per_shift)], views
    )
    for function in (
        lambda x, y: [oracle.shifted_information(x.softmax(1), y.softmax(1), mask, 4, per_shift)],
        fused(REFERENCE, radius=4, per_shift=per_shift),
    ):
        torch.testing.assert_close(differentiate(function, views), published, rtol=1e-7, atol=1e-12)


def test_each_view_is_differentiable_alone_and_twice(target, per_shift):
    views, call = images(target, (2, 3, 6, 7)), fused(target, radius=2, per_shift=per_shift)
    _, together = differentiate(call, views, lambda outputs: [target.tensor(1.0)])
    for position in range(2):
        pair = [view.detach().requires_grad_(at == position) for at, view in enumerate(views)]
        (loss,) = call(*pair)
        for _ in "12":
            (alone,) = torch.autograd.grad(loss, pair[position], retain_graph=True)
            assert_same(alone, together[position])


def test_nan_in_gives_nan_out(target, per_shift):
    for position in range(2):
        views = images(target, (2, 3, 6, 7))
        views[position][1, 2, 3, 4] = math.nan
        assert fused(target, radius=1, per_shift=per_shift)(*views)[0].isnan()


def test_autocast_changes_nothing(target, per_shift):
    with torch.autocast(target.device, torch.bfloat16):
        check(target, images(target, (2, 3, 6, 7), dtype=torch.bfloat16), 2, per_shift)


@pytest.mark.traces
def test_compiles_as_one_graph(target, per_shift):
    def compiled(call):
        return torch.compile(call, fullgraph=True, backend="aot_eager")

    check(target, images(target, (2, 3, 6, 7)), 2, per_shift, wrap=compiled)
    torch.compiler.reset()


def test_micro_batches_give_the_whole_batchs_gradient(target, per_shift):
    torch.manual_seed(0)
    model, (x, y) = torch.nn.Conv2d(3, 4, 1).to(target.device), images(target, (4, 3, 6, 7))
    options = {"class_dim": 1, "radius": 2, "per_shift": per_shift, "backend": target.backend}
    whole = fk.mutual_information_loss(model(x), model(y), **options)
    (gradient,) = torch.autograd.grad(whole, model.weight)
    batches = list(zip(x.split(3), y.split(3), strict=True))
    loss = fk.micro_batched_mutual_information_loss(model, batches, **options)
    loss.backward()
    torch.testing.assert_close((loss, model.weight.grad), (whole, gradient), rtol=1e-4, atol=1e-6)
