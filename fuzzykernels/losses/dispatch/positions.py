"""Turns ``(batch, classes, *positions)`` into the rows or the planes that kernels take."""

import math

from torch import Tensor

from fuzzykernels import backends
from fuzzykernels.backends.interface import Call
from fuzzykernels.losses.dispatch.declaration import Loss

# Past these, planes would fill neither vectors nor the first cache, so they are copied to rows.
MOST_CLASSES = 192
FEWEST_POSITIONS = 16


def _are_planes(call: Call, scores: list[Tensor], backend: str) -> bool:
    shape = call.anchor.shape
    classes, positions = shape[1], math.prod(shape[2:])
    if backend == "reference" or not shape[0] or positions < FEWEST_POSITIONS:
        return False
    if all(each.stride(1) == 1 for each in scores):
        return False
    if not call.has_joint:
        return classes <= MOST_CLASSES
    # Each image has a partial joint, which should be smaller than the image.
    return classes <= backends.abilities(backend)[1] and classes < positions


def arrange(loss: Loss, call: Call, backend: str) -> None:
    """Channels-last tensors become rows without a copy, and contiguous ones planes."""
    given = [(each, getattr(call, each.field)) for each in loss.arguments]
    scores = [(each.field, value) for each, value in given if each.role in ("view", "scores")]
    planes = _are_planes(call, [value for _, value in scores], backend)
    for field, value in scores:
        setattr(call, field, value.flatten(2) if planes else value.movedim(1, -1).flatten(0, -2))
    for each, value in given:
        if each.role == "rows" and value is not None:
            setattr(call, each.field, value.flatten(int(planes)))
    call.class_dim = 1 if planes else -1
