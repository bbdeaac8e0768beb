"""Both passes of mutual information between pixels that are up to ``radius`` apart.

With one joint, Σ J(u) = Σ p[pixel]·w[pixel]ᵀ, where w is the sum of q over the pixel's window. With
a joint for each shift, the products are correlations, which ``correlations.py`` makes.
"""

from collections.abc import Iterator

import torch
from torch import Tensor

from fuzzykernels import backends
from fuzzykernels.backends import reference
from fuzzykernels.backends.interface import SAVED_HEADER, Backward, Forward
from fuzzykernels.backends.kinds import Inputs, Kind, Options, empty_losses, joint_shape
from fuzzykernels.backends.pool import contiguous_like
from fuzzykernels.losses.dispatch.correlations import Correlations

# Of the images that are transformed at once: what the caches hold, or what hides a GPU's launches.
_CPU_ELEMENTS, _GPU_ELEMENTS = 2**19, 2**24


def _planes(inputs: Inputs) -> tuple[Tensor, Tensor]:
    assert inputs.positive is not None
    return inputs.anchor.detach().flatten(2), inputs.positive.detach().flatten(2)


def _pieces(
    inputs: Inputs, options: Options, backend: str
) -> Iterator[tuple[slice, Inputs, Tensor]]:
    """A few images at a time: which they are, their planes, and both views' probabilities."""
    anchor, kernels = inputs.anchor, backends.kernels(backend)
    step = max((_CPU_ELEMENTS if anchor.is_cpu else _GPU_ELEMENTS) // anchor[0].numel(), 1)
    assert inputs.positive is not None
    for first in range(0, len(anchor), step):
        images = slice(first, first + step)
        mask = None if inputs.mask is None else inputs.mask[images]
        views = _planes(Inputs(anchor[images], inputs.positive[images]))
        probabilities = anchor.new_empty((2, *anchor[images].shape), dtype=torch.float32)
        for view, out in zip(views, probabilities, strict=True):
            kernels.window_sums(Inputs(view, mask=mask), options._replace(radius=0), out)
        yield images, Inputs(*views, mask=mask), probabilities


def _paired(inputs: Inputs, view: int, options: Options, backend: str, room: Tensor) -> Inputs:
    """A view beside its partner's window sums. The coupling matrix and the window are symmetric, so
    either view can be the anchor."""
    views = _planes(inputs)
    backends.kernels(backend).window_sums(Inputs(views[1 - view], mask=inputs.mask), options, room)
    return Inputs(views[view], room.flatten(2), mask=inputs.mask)


def precomputes(inputs: Inputs, options: Options, backend: str) -> bool:
    """Whether ``forward_with_gradients`` serves."""
    anchor = inputs.anchor
    is_served = backend == "cpu" and anchor.dtype == torch.float32 and not options.per_shift
    return is_served and torch.is_grad_enabled() and anchor.requires_grad and anchor.numel() > 0


def forward_with_gradients(inputs: Inputs, options: Options, backend: str) -> Forward:
    """The windows that the joint needs become the anchor's gradient, and are summed once."""
    assert inputs.positive is not None
    kernels, gradient = backends.kernels(backend), contiguous_like(inputs.anchor)
    paired = _paired(inputs, 0, options, backend, gradient)
    losses = empty_losses(Kind.WINDOW, inputs.anchor, options)
    saved = kernels.finish(
        Kind.WINDOW, *kernels.sums(Kind.WINDOW, paired, options, None, None), options, losses
    )
    call = Backward(saved, None, (torch.ones_like(losses[0]),), (paired.positive, None, None))
    kernels.backward(Kind.WINDOW, paired, options, call)
    other = contiguous_like(gradient) if inputs.positive.requires_grad else None
    _backward(inputs, options, backend, call._replace(gradients=(None, other, None)))
    return losses, saved, None, (gradient, other, None), None


def sums(inputs: Inputs, options: Options, backend: str) -> tuple[Tensor, Tensor | None]:
    """The tallies and joints of ``Kernels.sums``."""
    anchor, kernels = inputs.anchor, backends.kernels(backend)
    if anchor.numel() and not options.per_shift:
        paired = _paired(inputs, 0, options, backend, contiguous_like(anchor, torch.float32))
        return kernels.sums(Kind.WINDOW, paired, options, None, None)
    shape = joint_shape(anchor, options)
    joints = anchor.new_zeros(shape, dtype=torch.float32)
    if anchor.numel():
        correlations = Correlations(anchor, options.radius, backend)
        pieces = (piece for *_, piece in _pieces(inputs, options, backend))
        found = reference.without_noise(*correlations.joints(pieces))
        joints.copy_(found + found.mT).div_(2)
    return anchor.new_zeros((1, 4), dtype=torch.float64), joints.view(1, -1, *shape[-2:])


def backward(inputs: Inputs, options: Options, backend: str, call: Backward) -> None:
    """Fill ``call.gradients``."""
    if inputs.anchor.numel():
        (_backward_per_shift if options.per_shift else _backward)(inputs, options, backend, call)


def _backward(inputs: Inputs, options: Options, backend: str, call: Backward) -> None:
    for view, gradient in enumerate(call.gradients):
        if gradient is not None:
            is_float32 = gradient.dtype == torch.float32
            room = gradient if is_float32 else contiguous_like(gradient, torch.float32)
            paired = _paired(inputs, view, options, backend, room)
            own = call._replace(gradients=(gradient.flatten(2), None, None))
            backends.kernels(backend).backward(Kind.WINDOW, paired, options, own)


def _backward_per_shift(inputs: Inputs, options: Options, backend: str, call: Backward) -> None:
    assert isinstance(call.saved, Tensor)
    correlations = Correlations(inputs.anchor, options.radius, backend)
    couplings = call.saved[SAVED_HEADER:].view(joint_shape(inputs.anchor, options))
    spectra = correlations.spectra_of(couplings)
    for images, planes, probabilities in _pieces(inputs, options, backend):
        gradients = [None if each is None else each[images].flatten(2) for each in call.gradients]
        by_p, by_q = (
            None
            if gradients[view] is None
            else correlations.pull(probabilities[1 - view], spectra, ahead=view == 0).flatten(2)
            for view in (0, 1)
        )
        own = call._replace(
            intermediate=probabilities, gradients=tuple(gradients), grad_probs=(by_p, by_q)
        )
        backends.kernels(backend).backward(Kind.MUTUAL_INFORMATION, planes, options, own)
