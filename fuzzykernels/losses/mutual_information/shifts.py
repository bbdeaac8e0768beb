"""Both passes of mutual information between pixels that are up to ``radius`` apart.

With one joint, Σ J(u) = Σ p[pixel]·w[pixel]ᵀ, where w is the sum of q over the pixel's window. With
a joint for each shift, the products are correlations, which ``correlations.py`` makes.
"""

import math
from collections.abc import Iterator
from functools import reduce

import torch
from torch import Tensor
from torch.nn import functional

from fuzzykernels import backends
from fuzzykernels.backends import reference
from fuzzykernels.backends.distributed import Group, summed
from fuzzykernels.backends.interface import SAVED_HEADER, Backward, Call, Forward
from fuzzykernels.backends.pool import contiguous_like
from fuzzykernels.losses.dispatch import checks
from fuzzykernels.losses.dispatch.arguments import Argument
from fuzzykernels.losses.mutual_information.correlations import correlations_for, without_noise

_LARGEST_RADIUS = 64
# Of the joints of all shifts, whose spectra take many times their size.
_MOST_ENTRIES = 2**24
# Of the images that are transformed at once: what the caches hold, or what hides a GPU's launches.
_CPU_ELEMENTS, _GPU_ELEMENTS = 2**19, 2**24


def check_radius(name: str, value: int, per_shift: bool, first: Tensor, class_dim: int) -> int:
    """The largest shift between two pixels that are paired."""
    value = checks.count(name, value, 0)
    if value and (first.dim() != 4 or class_dim != 1):
        raise ValueError(
            f"{name} is {value}, which needs pixels: (batch, classes, height, width) with "
            f"class_dim=1. The input has shape {tuple(first.shape)} and class_dim is {class_dim}"
        )
    if value > _LARGEST_RADIUS:
        raise ValueError(f"{name} is {value}; expected at most {_LARGEST_RADIUS}")
    if value and per_shift and ((2 * value + 1) * first.shape[1]) ** 2 > _MOST_ENTRIES:
        raise ValueError(
            f"{name} is {value} and there are {first.shape[1]} classes; with a joint for each "
            f"shift, (2 · {name} + 1) × classes may be at most {math.isqrt(_MOST_ENTRIES):,}"
        )
    return value


def _radius(name: str, value: int, call: Call, _: str) -> int:
    return check_radius(name, value, call.per_shift, call.anchor, call.class_dim)


ARGUMENTS = (
    Argument("per_shift", "bool", lambda _, value, *call: bool(value)),
    Argument("radius", "int", _radius),
)


def equation(call: Call, group: Group) -> Tensor:
    """J + Jᵀ with J(u) = Σ p[pixel]·q[pixel + u]ᵀ: summed over the shifts u, or one for each."""

    def probabilities(view: Tensor) -> Tensor:
        view = view.to(reference.widest_type(view))
        counted = torch.ones_like(view[:, :1], dtype=torch.bool)
        counted = counted if call.mask is None else call.mask[:, None]
        view = torch.where(counted, view, 0)
        return torch.where(counted, view.softmax(1), 0) if call.from_logits else view

    radius, side = call.radius, 2 * call.radius + 1
    p, q = probabilities(call.anchor), probabilities(call.positive)
    q = functional.pad(q, [radius] * 4)
    if not (call.per_shift and p.numel()):
        across = reduce(torch.add, (q[..., u : u + p.shape[3]] for u in range(side)))
        window = reduce(torch.add, (across[:, :, u : u + p.shape[2]] for u in range(side)))
        joint = torch.einsum("nihw,njhw->ij", p, window).expand(call.joint_shape)
    else:
        size = q.shape[2:]
        spectra = torch.fft.rfft2(p, size).conj(), torch.fft.rfft2(q)
        joint = torch.fft.irfft2(torch.einsum("nihw,njhw->ijhw", *spectra), size)
        joint = joint[..., :side, :side].flatten(2).permute(2, 0, 1)
        joint = without_noise(joint, (p.sum() * q.sum()).detach().sqrt())
    joint = summed(joint, group)
    return joint + joint.mT


def _as_planes(call: Call, anchor: Tensor, positive: Tensor | None = None) -> Call:
    return call.replace(
        anchor=anchor.detach().flatten(2),
        positive=None if positive is None else positive.detach().flatten(2),
    )


def _pieces(call: Call, backend: str) -> Iterator[tuple[slice, Call, Tensor]]:
    """A few images at a time: which they are, their planes, and both views' probabilities."""
    anchor, kernels = call.anchor, backends.kernels(backend)
    step = max((_CPU_ELEMENTS if anchor.is_cpu else _GPU_ELEMENTS) // anchor[0].numel(), 1)
    for first in range(0, len(anchor), step):
        images = slice(first, first + step)
        piece = _as_planes(call, anchor[images], call.positive[images])
        piece.mask, piece.radius = None if call.mask is None else call.mask[images], 0
        probabilities = anchor.new_empty((2, *anchor[images].shape), dtype=torch.float32)
        kernels.window_sums(piece, probabilities[0])
        kernels.window_sums(piece.replace(anchor=piece.positive), probabilities[1])
        yield images, piece, probabilities


def _paired(call: Call, view: int, backend: str, room: Tensor) -> Call:
    """A view beside its partner's window sums, which get no gradient.

    The coupling matrix and the window are symmetric, so either view can be the anchor.
    """
    views = call.anchor, call.positive
    backends.kernels(backend).window_sums(_as_planes(call, views[1 - view]), room)
    return _as_planes(call, views[view], room).replace(kind="window")


def precomputes(call: Call, backend: str) -> bool:
    """Whether ``forward_with_gradients`` serves."""
    anchor = call.anchor
    is_served = backend == "cpu" and anchor.dtype == torch.float32 and not call.per_shift
    return is_served and torch.is_grad_enabled() and anchor.requires_grad and anchor.numel() > 0


def forward_with_gradients(call: Call, backend: str) -> Forward:
    """The windows that the joint needs become the anchor's gradient, and are summed once."""
    kernels, gradient = backends.kernels(backend), contiguous_like(call.anchor)
    paired, losses = _paired(call, 0, backend, gradient), call.empty_losses()
    saved = kernels.finish(paired, *kernels.sums(paired, None, None), losses)
    given = Backward(saved, None, (torch.ones_like(losses[0]),), (paired.positive, None, None))
    kernels.backward(paired, given)
    other = contiguous_like(gradient) if call.positive.requires_grad else None
    _backward(call, backend, given._replace(gradients=(None, other, None)))
    return losses, saved, None, (gradient, other, None)


def sums(call: Call, backend: str) -> tuple[Tensor, Tensor | None]:
    """The tallies and joints of ``Kernels.sums``."""
    anchor, shape = call.anchor, call.joint_shape
    if anchor.numel() and not call.per_shift:
        paired = _paired(call, 0, backend, contiguous_like(anchor, torch.float32))
        return backends.kernels(backend).sums(paired, None, None)
    joints = anchor.new_zeros(shape, dtype=torch.float32)
    if anchor.numel():
        correlations = correlations_for(anchor, call.radius, backend)
        found = correlations.joints(piece for *_, piece in _pieces(call, backend))
        joints.copy_(found + found.mT).div_(2)
    return anchor.new_zeros((1, 4), dtype=torch.float64), joints.view(1, -1, *shape[-2:])


def backward(call: Call, backend: str, given: Backward) -> None:
    """Fill ``given.gradients``."""
    if call.anchor.numel():
        (_backward_per_shift if call.per_shift else _backward)(call, backend, given)


def _backward(call: Call, backend: str, given: Backward) -> None:
    for view, gradient in enumerate(given.gradients):
        if gradient is not None:
            is_float32 = gradient.dtype == torch.float32
            room = gradient if is_float32 else contiguous_like(gradient, torch.float32)
            own = given._replace(gradients=(gradient.flatten(2), None, None))
            backends.kernels(backend).backward(_paired(call, view, backend, room), own)


def _backward_per_shift(call: Call, backend: str, given: Backward) -> None:
    correlations = correlations_for(call.anchor, call.radius, backend)
    couplings = correlations.prepared(given.saved[SAVED_HEADER:].view(call.joint_shape))
    for images, planes, probabilities in _pieces(call, backend):
        gradients = [None if each is None else each[images].flatten(2) for each in given.gradients]
        by_p, by_q = (
            None
            if gradients[view] is None
            else correlations.pull(probabilities[1 - view], couplings, ahead=view == 0).flatten(2)
            for view in (0, 1)
        )
        own = given._replace(
            intermediate=probabilities, gradients=tuple(gradients), grad_probs=(by_p, by_q)
        )
        backends.kernels(backend).backward(planes, own)
