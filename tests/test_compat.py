import math

import numpy as np
import pytest
import torch
from parity import losses, oracle
from parity.cases import Case, case_for, worked_views
from parity.losses import assert_exact, differentiate
from parity.tolerances import Bounded, assert_near, assert_within

from fuzzykernels import compat
from fuzzykernels.compat import IID_loss, temporal_loss


def test_iid_loss_worked_values(target):
    assert_near(torch.stack(IID_loss(*worked_views(target), lamb=1.5)), [-0.751779, -0.063641])


@pytest.mark.parametrize(("position", "marginal_weight"), [(0, 1.5), (1, 1.0)])
def test_both_iid_losses_are_differentiable(target, position, marginal_weight):
    case = case_for(losses.INFORMATION, target, heads=None, counted=None, from_logits=False)
    results = differentiate(lambda *views: [IID_loss(*views, 1.5)[position]], case.views)
    assert_exact(losses.INFORMATION, case, *results, marginal_weight=marginal_weight)


def test_iid_losses_may_be_added_to_in_place(target):
    loss, loss_no_lamb = IID_loss(*(view.requires_grad_() for view in worked_views(target)))
    loss += 1
    assert_near(loss_no_lamb, -0.063641)


@pytest.mark.parametrize("floor", [0.2, 0.5])
def test_eps_is_the_floor_inside_the_logarithms(target, floor):
    # IID_loss takes no backend, and float64 is what sends it to the reference.
    views = [view if target.fused else view.double() for view in worked_views(target)]
    exact = oracle.mutual_information(
        *(view.cpu().double()[:, None] for view in views), None, False, floor=floor
    )
    (loss,), gradients = differentiate(
        lambda *views: IID_loss(*views, EPS=floor)[:1], views, lambda _: [target.tensor(1.0)]
    )
    for actual, expected in zip((loss, *gradients), exact, strict=True):
        assert_within(actual, Bounded(expected.squeeze(), 2e-6))


def test_an_eps_of_zero_gives_no_nan(target):
    identity = torch.eye(2, device=target.device)
    assert_near(IID_loss(identity, identity, EPS=0)[0], -math.log(2))


def test_temporal_loss_takes_logits_twice(target):
    case = case_for(losses.TEMPORAL, target)
    other = case.views[0].flip(0).requires_grad_()
    # The published code passes its weight as a tensor of shape (1,).
    weight = target.tensor([30.0])
    results = differentiate(lambda v: temporal_loss(v, other, weight, case.labels)[:3], case.views)
    exact = Case(case.views, labels=case.labels, targets=other.detach().double().softmax(-1))
    assert_exact(losses.TEMPORAL, exact, *results, weight=30.0)
    total, _, _, labelled = temporal_loss(case.views[0], other, 1.0, case.labels)
    assert not total.requires_grad
    assert torch.equal(labelled, (case.labels >= 0).sum())


HALVES, LABELS = torch.full((2, 2), 0.5), torch.tensor([0, -1])


@pytest.mark.parametrize(
    ("name", "function", "arguments"),
    [
        ("x_tf_out", IID_loss, (HALVES, HALVES[:1])),
        ("x_out", IID_loss, (-HALVES, HALVES)),
        ("x_tf_out", IID_loss, (HALVES, -HALVES)),
        ("x_out", IID_loss, (torch.zeros(1, 20_000),) * 2),
        ("lamb", IID_loss, (HALVES, HALVES, "1")),
        ("EPS", IID_loss, (HALVES, HALVES, 1.0, -1.0)),
        ("EPS", IID_loss, (HALVES, HALVES, 1.0, None)),
        ("out1", temporal_loss, (HALVES[0], HALVES[0], 1.0, LABELS)),
        ("out2", temporal_loss, (HALVES, HALVES[:1], 1.0, LABELS)),
        ("w", temporal_loss, (HALVES, HALVES, HALVES, LABELS)),
        ("labels", temporal_loss, (HALVES, HALVES, 1.0, LABELS + 2)),
    ],
)
def test_errors_use_the_callers_names(name, function, arguments):
    with pytest.raises((TypeError, ValueError), match=rf"^{name}\b"):
        function(*arguments)


both_segmentation_losses = pytest.mark.parametrize(
    ("function", "per_shift"),
    [(compat.IID_segmentation_loss, False), (compat.IID_segmentation_loss_uncollapsed, True)],
)


def pixel_logits(target):
    torch.manual_seed(0)
    return list((3 * torch.randn(2, 4, 9, 12) + torch.randn(2, 2, 4, 9, 12)).to(target.device))


@both_segmentation_losses
@pytest.mark.parametrize(("position", "weight"), [(0, 1.5), (1, 1.0)])
def test_segmentation_maps_back_masks_and_weighs(target, function, per_shift, position, weight):
    views = pixel_logits(target)
    mask = views[0][:, 0] > -2
    mirror = target.tensor([[[-1.0, 0, 0], [0, 1, 0]]] * 2)

    def ours(x, y):
        return [function(x.softmax(1), y.softmax(1), mirror, mask.float(), 1.5, 2, 0, 0)[position]]

    def exact(x, y):
        p, q = x.double().softmax(1), y.double().softmax(1).flip(3)
        return [oracle.shifted_information(p, q, mask, 2, per_shift, weight).float()]

    torch.testing.assert_close(
        differentiate(ours, views), differentiate(exact, views), rtol=1e-4, atol=1e-7
    )


@both_segmentation_losses
def test_a_sparse_shift_moves_the_second_view(target, function, per_shift):
    p, q = (view.softmax(1) for view in pixel_logits(target))
    mask, padded = torch.ones_like(p[:, 0]).bool(), torch.nn.functional.pad(q, [3] * 4)
    diagonals = [padded[..., u : u + 9, v : v + 12] for u in (0, 6) for v in (0, 6)]
    possible = torch.stack(
        [oracle.shifted_information(p, y, mask, 1, per_shift) for y in diagonals]
    )
    np.random.seed(0)
    drawn = torch.stack([function(p, q, None, mask, 1.0, 1, 3, 3)[0] for _ in range(16)])
    distance, nearest = (drawn[:, None] - possible).abs().min(1)
    assert distance.max() < 1e-6
    assert len(nearest.unique()) == 4


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("x1_outs", -torch.ones(2, 3, 4, 5)),
        ("x2_outs", torch.ones(2, 3, 5, 4)),
        ("all_affine2_to_1", torch.eye(3).expand(2, 3, 3)),
        ("all_mask_img1", torch.ones(2, 5, 4)),
        ("half_T_side_dense", 65),
        ("half_T_side_sparse_max", 1),
    ],
)
def test_segmentation_names_a_bad_argument(name, value):
    arguments = dict.fromkeys(("x1_outs", "x2_outs"), torch.ones(2, 3, 4, 5))
    arguments |= {"half_T_side_sparse_min": 2, "half_T_side_sparse_max": 3, name: value}
    with pytest.raises(ValueError, match=name):
        compat.IID_segmentation_loss(**arguments)
