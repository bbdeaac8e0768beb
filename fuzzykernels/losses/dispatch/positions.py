"""Turns ``(batch, classes, *positions)`` into the rows or the planes that kernels take."""

import math
from typing import Any

from fuzzykernels import backends
from fuzzykernels.backends.interface import Call
from fuzzykernels.losses.dispatch.declaration import Loss

# Past these, planes would fill neither vectors nor the first cache, so they are copied to rows.
MOST_CLASSES = 192
FEWEST_POSITIONS = 16


def _are_planes(loss: Loss, call: Call, backend: str) -> bool:
    shape = call.anchor.shape
    classes, positions = shape[1], math.prod(shape[2:])
    if backend == "reference" or not shape[0] or positions < FEWEST_POSITIONS:
        return False
    scores = [each.field for each in loss.arguments if each.role in ("view", "scores")]
    if all(getattr(call, field).stride(1) == 1 for field in scores):
        return False
    if not call.has_joint:
        return classes <= MOST_CLASSES
    # Each image has a partial joint, which should be smaller than the image.
    return classes <= backends.abilities(backend)[1] and classes < positions


def arranged(loss: Loss, call: Call, backend: str) -> tuple[Any, ...]:
    """The call's values once channels-last tensors are rows, and contiguous ones planes."""
    if call.radius:
        return loss.values_of(call)
    planes = _are_planes(loss, call, backend)
    for each in loss.arguments[: loss.tensors]:
        if (value := getattr(call, each.field)) is None:
            continue
        if each.role in ("view", "scores"):
            value = value.flatten(2) if planes else value.movedim(1, -1).flatten(0, -2)
        setattr(call, each.field, value.flatten(int(planes)) if each.role == "rows" else value)
    call.class_dim = 1 if planes else -1
    return loss.values_of(call)
