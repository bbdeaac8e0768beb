"""The call shapes of existing IIC and temporal-ensembling code, so that one import swaps them."""

import sys

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from fuzzykernels.backends import distributed, reference
from fuzzykernels.backends.distributed import GroupChoice
from fuzzykernels.backends.interface import LOG_FLOOR, Weight
from fuzzykernels.backends.reading import is_free_to_read
from fuzzykernels.losses import joint
from fuzzykernels.losses.dispatch import checks, dispatch, values
from fuzzykernels.losses.mutual_information import JOINT, LOSS
from fuzzykernels.losses.mutual_information.shifts import check_radius
from fuzzykernels.losses.temporal_ensembling import temporal_ensembling_loss

__all__ = [
    "IID_loss",
    "IID_segmentation_loss",
    "IID_segmentation_loss_uncollapsed",
    "temporal_loss",
]

_SOFTMAX_FIRST = "IIC's losses expect probabilities; apply softmax to logits first"


def _refuse_negative(name: str, tensor: Tensor, advice: str = _SOFTMAX_FIRST) -> None:
    if is_free_to_read(tensor) and values.has_negative(tensor):
        raise ValueError(f"{name} has negative values but {advice}")


def IID_loss(
    x_out: Tensor,
    x_tf_out: Tensor,
    lamb: Weight = 1.0,
    EPS: float = LOG_FLOOR,
    *,
    group: GroupChoice = None,
) -> tuple[Tensor, Tensor]:
    """IIC's loss from two views' **probabilities**: with ``lamb``, and with ``lamb=1``.

    ``EPS`` is the floor inside the logarithms. Here and below, ``group`` is as in the other losses.

    >>> IID_loss(torch.eye(2), torch.eye(2), lamb=1.5)
    (tensor(-1.3863), tensor(-0.6931))
    """
    x_out, x_tf_out = checks.views(("x_out", "x_tf_out"), (x_out, x_tf_out))
    joint.check_size("x_out", x_out)
    _refuse_negative("x_out", x_out)
    _refuse_negative("x_tf_out", x_tf_out)
    lamb = checks.weight("lamb", lamb, x_out)
    if not 0 <= checks.number("EPS", EPS) < 1:
        raise ValueError(f"EPS is {EPS}; expected 0 <= EPS < 1")
    log_floor = max(float(EPS), sys.float_info.min)

    def loss(weight: Weight) -> Tensor:
        arguments = x_out, x_tf_out, None, weight, log_floor, "mean", False, -1, False, 0
        return dispatch(LOSS, arguments, group, "auto")[0]

    with_lamb = loss(lamb)
    # A copy, since IIC's training loops add to each of the two in place.
    return with_lamb, with_lamb.clone() if not isinstance(lamb, Tensor) and lamb == 1 else loss(1.0)


def _mapped_back(view: Tensor, matrices: Tensor | None) -> Tensor:
    if matrices is None:
        return view
    matrices = checks.tensor("all_affine2_to_1", matrices, checks.NUMBERS, view, "x2_outs").detach()
    if matrices.shape != (len(view), 2, 3):
        raise ValueError(
            f"all_affine2_to_1 has shape {tuple(matrices.shape)}; expected ({len(view)}, 2, 3)"
        )
    # A 16-bit grid could not tell neighbouring pixels apart.
    view = reference.widened(view)
    with torch.autocast(view.device.type, enabled=False):
        grid = functional.affine_grid(matrices.to(view.dtype), list(view.shape), False)
    return functional.grid_sample(view, grid, align_corners=False)


def _randomly_moved(view: Tensor, nearest: int | None, farthest: int | None) -> Tensor:
    """One shift for the batch, from the same draws of NumPy's generator as the published code."""
    nearest = checks.count("half_T_side_sparse_min", nearest or 0, 0)
    farthest = checks.count("half_T_side_sparse_max", farthest or 0, nearest)
    if not farthest:
        return view
    steps = np.random.randint(nearest, farthest + 1, 2) * np.random.choice([-1, 1], 2)
    (height, width), (right, down) = view.shape[2:], steps.tolist()
    right, down = max(min(right, width), -width), max(min(down, height), -height)
    return functional.pad(view, (-right, right, -down, down))


def _pixel_joints(
    views: tuple[Tensor, Tensor],
    matrices: Tensor | None,
    mask: Tensor | None,
    shifts: tuple[int | None, int | None, int | None],
    per_shift: bool,
    group: GroupChoice,
) -> Tensor:
    x, y = checks.views(("x1_outs", "x2_outs"), views, class_dim=1)
    if x.dim() != 4:
        raise ValueError(
            f"x1_outs has shape {tuple(x.shape)}; expected (batch, classes, height, width)"
        )
    _refuse_negative("x1_outs", x)
    _refuse_negative("x2_outs", y)
    radius = check_radius("half_T_side_dense", shifts[0] or 0, per_shift, x, 1)
    y = _randomly_moved(_mapped_back(y, matrices), *shifts[1:])
    x = x.to(y.dtype)
    if mask is not None:
        is_boolean = isinstance(mask, Tensor) and mask.dtype == torch.bool
        mask = checks.tensor(
            "all_mask_img1", mask.byte() if is_boolean else mask, checks.NUMBERS, x, "x1_outs"
        )
        mask = checks.constant(mask, x.dtype if mask.dtype == x.dtype else reference.loss_type(x))
        if mask.shape not in (x[:, 0].shape, x[:, :1].shape):
            raise ValueError(
                f"all_mask_img1 has shape {tuple(mask.shape)}; expected {tuple(x[:, 0].shape)}"
            )
        _refuse_negative("all_mask_img1", mask, "is a weight on each pixel")
        weights = mask.reshape(x[:, :1].shape)
        x, y = x * weights, y * weights
    return dispatch(JOINT, (x, y, None, False, 1, per_shift, radius), group, "auto")[0]


def _with_and_without(lamb: Weight, joints: Tensor, like: Tensor) -> tuple[Tensor, Tensor]:
    with_lamb, without = (
        joint.information(joints, weight).mean().to(reference.loss_type(like))
        for weight in (checks.weight("lamb", lamb, like), 1.0)
    )
    return with_lamb, without


def IID_segmentation_loss(
    x1_outs: Tensor,
    x2_outs: Tensor,
    all_affine2_to_1: Tensor | None = None,
    all_mask_img1: Tensor | None = None,
    lamb: Weight = 1.0,
    half_T_side_dense: int | None = None,
    half_T_side_sparse_min: int | None = None,
    half_T_side_sparse_max: int | None = None,
    *,
    group: GroupChoice = None,
) -> tuple[Tensor, Tensor]:
    """IIC's loss over pixels, with one joint for all shifts: with ``lamb``, and with ``lamb=1``.

    Args:
        x1_outs, x2_outs: Two views' **probabilities**, ``(batch, classes, height, width)``.
        all_affine2_to_1: ``(batch, 2, 3)``, for ``affine_grid``: the second view's way back to the
            first one's frame.
        all_mask_img1: ``(batch, height, width)``, a factor on both views in that frame.
        lamb: The power of the marginals.
        half_T_side_dense: The radius within which all pixels are paired.
        half_T_side_sparse_min, half_T_side_sparse_max: The second view is first moved by a random
            distance in this range, along each axis.

    >>> halves = torch.eye(2).view(1, 2, 1, 2)
    >>> IID_segmentation_loss(halves, halves, lamb=1.5, half_T_side_dense=0)
    (tensor(-1.3863), tensor(-0.6931))
    """
    shifts = half_T_side_dense, half_T_side_sparse_min, half_T_side_sparse_max
    total = _pixel_joints((x1_outs, x2_outs), all_affine2_to_1, all_mask_img1, shifts, False, group)
    # The published gradient takes this sum for a constant. Through a softmax that changes nothing.
    mass = total.detach().sum()
    return _with_and_without(lamb, total / mass.masked_fill(mass == 0, torch.inf), x1_outs)


def IID_segmentation_loss_uncollapsed(
    x1_outs: Tensor,
    x2_outs: Tensor,
    all_affine2_to_1: Tensor | None = None,
    all_mask_img1: Tensor | None = None,
    lamb: Weight = 1.0,
    half_T_side_dense: int | None = None,
    half_T_side_sparse_min: int | None = None,
    half_T_side_sparse_max: int | None = None,
    *,
    group: GroupChoice = None,
) -> tuple[Tensor, Tensor]:
    """``IID_segmentation_loss`` with a joint for each shift, and the mean of their losses.

    >>> halves = torch.eye(2).view(1, 2, 1, 2)
    >>> IID_segmentation_loss_uncollapsed(halves, halves, half_T_side_dense=1)
    (tensor(-0.2310), tensor(-0.2310))
    """
    shifts = half_T_side_dense, half_T_side_sparse_min, half_T_side_sparse_max
    joints = _pixel_joints((x1_outs, x2_outs), all_affine2_to_1, all_mask_img1, shifts, True, group)
    return _with_and_without(lamb, joint.normalised(joints), x1_outs)


def temporal_loss(
    out1: Tensor, out2: Tensor, w: Weight, labels: Tensor, *, group: GroupChoice = None
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """Temporal ensembling from two sets of **logits**, of which ``out2`` is a constant.

    Returns the total, its supervised and unsupervised parts, and the number of labelled rows.

    >>> temporal_loss(torch.zeros(2, 2), torch.zeros(2, 2), 30.0, torch.tensor([1, -1]))
    (tensor(0.6931), tensor(0.6931), tensor(0.), tensor(1))
    """
    checks.views(["out1"], [out1], heads=False)
    checks.alike("out2", out2, out1, "out1")
    if is_free_to_read(out2) and values.are_probabilities(out2):
        raise ValueError("out2 holds probabilities, but logits are expected; pass out2.log()")
    if isinstance(w, Tensor) and w.numel() == 1:
        w = w.reshape(())
    targets = out2.detach().softmax(-1, dtype=reference.loss_type(out1))
    weight = checks.weight("w", w, out1)
    terms = temporal_ensembling_loss(out1, targets, labels, weight=weight, group=group)
    processes = distributed.resolved(group, torch.is_grad_enabled())
    return *terms, distributed.summed((labels.long() >= 0).sum(), processes)
