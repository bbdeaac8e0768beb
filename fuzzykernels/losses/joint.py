"""What the losses with a joint share: its equations, and the steps that they add."""

import contextlib
import math
import threading
from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor

from fuzzykernels import backends
from fuzzykernels.backends import distributed, reference
from fuzzykernels.backends.distributed import Group
from fuzzykernels.backends.interface import LOG_FLOOR, SAVED_HEADER, Backward, Call, Weight
from fuzzykernels.losses.dispatch.declaration import Loss, Results

# 1 GiB in float32, and several times that while the loss is worked out in float64.
MOST_ENTRIES = 2**28

_SETTING_PRECISION = threading.Lock()


def unnormalised(call: Call, group: Group) -> Tensor:
    """J + Jᵀ with J = pᵀq.

    In float64, which neither autocast nor TF32 touches, and in which autograd's softmax keeps
    the small gradients of confident rows.
    """
    joint: Any = 0
    for x, y, mask in reference.pieces(call.anchor, call.positive, call.mask):
        p, q = (reference.only(mask, each.to(reference.widest_type(x))) for each in (x, y))
        if call.from_logits:
            p, q = reference.only(mask, p.softmax(-1)), q.softmax(-1)
        joint = joint + torch.einsum("n...i,n...j->...ij", p, q)
    joint = distributed.summed(joint, group)
    return joint + joint.mT


def normalised(joint: Tensor) -> Tensor:
    """A joint divided by its sum, or zeros if no row counted."""
    mass = joint.sum((-2, -1), keepdim=True)
    return joint / mass.masked_fill(mass == 0, math.inf)


def information(
    joint: Tensor, marginal_weight: Weight = 1.0, log_floor: float = LOG_FLOOR
) -> Tensor:
    """−Σ P·(ln P − λ ln Pᵢ − λ ln Pⱼ) for each head."""
    log_joint = joint.clamp(min=log_floor).log()
    log_marginal = joint.sum(-1).clamp(min=log_floor).log()
    log_independent = log_marginal.unsqueeze(-1) + log_marginal.unsqueeze(-2)
    return (joint * (marginal_weight * log_independent - log_joint)).sum((-2, -1))


def check_size(name: str, view: Tensor, class_dim: int = -1) -> None:
    """Refuse a joint that would exhaust memory."""
    heads = view.shape[1] if view.dim() == 3 and class_dim == -1 else 1
    if (entries := heads * view.shape[class_dim] ** 2) > MOST_ENTRIES:
        raise ValueError(
            f"{name} has shape {tuple(view.shape)}, so its joint would have {entries:,} "
            f"entries; heads × classes² may be at most {MOST_ENTRIES:,}"
        )


@contextlib.contextmanager
def ieee_products(like: Tensor) -> Iterator[None]:
    """Sets TF32 and bfloat16 products aside. The setting is the process's, hence the lock."""
    matmul: Any = (torch.backends.cuda if like.is_cuda else torch.backends.mkldnn).matmul
    with _SETTING_PRECISION:
        before = matmul.fp32_precision
        if before in ("ieee", "none"):
            yield
            return
        matmul.fp32_precision = "ieee"
        try:
            yield
        finally:
            # A value that was inherited from torch.backends.fp32_precision stays inherited.
            matmul.fp32_precision = "none"
            if matmul.fp32_precision != before:
                matmul.fp32_precision = before


class JointLoss(Loss):
    """A wide joint has too many classes for the kernels, and its products go to torch's BLAS.

    Its intermediate is then the two views' probabilities. Autocast leaves a product with ``out``
    alone.
    """

    has_joint, is_average = True, False

    def check(self, call: Call) -> None:
        super().check(call)
        check_size(self.views[0].name, call.anchor, call.class_dim)

    def empty_intermediate(self, call: Call, backend: str) -> Tensor | None:
        anchor = call.anchor
        if call.planes or anchor.shape[-1] <= backends.abilities(backend)[1]:
            return None
        return anchor.new_empty((2, *anchor.shape), dtype=torch.float32)

    def empty_results(self, call: Call, backend: str) -> Results:
        losses, saved, intermediate = super().empty_results(call, backend)
        return losses, saved.new_empty(SAVED_HEADER + math.prod(call.joint_shape)), intermediate

    def sums(self, call: Call, backend: str, *out: Tensor | None) -> tuple[Tensor, Tensor | None]:
        (tallies, joints), wide = super().sums(call, backend, *out), out[1]
        if wide is not None:
            p, q = (each.view(call.extents).transpose(0, 1) for each in wide)
            joints = p.new_empty((1, len(p), *call.joint_shape[-2:]))
            with ieee_products(p):
                torch.bmm(p.mT, q, out=joints[0])
        return tallies, joints

    def backward(self, call: Call, backend: str, given: Backward) -> None:
        if given.intermediate is not None:
            p, q = given.intermediate
            with ieee_products(p):
                products = _pull(call, q, given, 0), _pull(call, p, given, 1)
            given = given._replace(grad_probs=products)
        super().backward(call, backend, given)


def _pull(call: Call, partner: Tensor, given: Backward, view: int) -> Tensor | None:
    """A view's partner times the coupling matrices, in its gradient's memory if that fits."""
    if (gradient := given.gradients[view]) is None:
        return None
    out = gradient if gradient.dtype == torch.float32 else torch.empty_like(partner)
    rows, by_head = (each.view(call.extents).transpose(0, 1) for each in (partner, out))
    torch.bmm(rows, given.saved[SAVED_HEADER:].view(-1, *call.joint_shape[-2:]), out=by_head)
    return out
