"""Turns ``(batch, classes, *positions)`` into the rows or the planes that kernels take."""

import math

from torch import Tensor

from fuzzykernels import backends
from fuzzykernels.backends.kinds import IGNORE_INDEX, SIGNATURES, Inputs, Kind, Options

# Past these, planes would fill neither vectors nor the first cache, so they are copied to rows.
MOST_CLASSES = 192
FEWEST_POSITIONS = 16

_SCORES = ("anchor", "positive", "negative", "targets")
_PER_ROW = ("labels", "mask", "sample_weight")


def _given(inputs: Inputs, names: tuple[str, ...]) -> dict[str, Tensor]:
    return {name: getattr(inputs, name) for name in names if getattr(inputs, name) is not None}


def _are_planes(kind: Kind, scores: dict[str, Tensor], backend: str) -> bool:
    shape = scores["anchor"].shape
    classes, positions = shape[1], math.prod(shape[2:])
    if backend == "reference" or not shape[0] or positions < FEWEST_POSITIONS:
        return False
    if all(each.stride(1) == 1 for each in scores.values()):
        return False
    if not SIGNATURES[kind].has_joint:
        return classes <= MOST_CLASSES
    # Each image has a partial joint, which should be smaller than the image.
    return classes <= backends.widest_joint(backend) and classes < positions


def arranged(kind: Kind, inputs: Inputs, options: Options, backend: str) -> tuple[Inputs, Options]:
    """Checked arguments, without ``class_dim`` and ``ignore_index``.

    Channels-last tensors are rows as they lie, and contiguous ones are planes.
    """
    class_dim, options = (
        options.class_dim,
        options._replace(class_dim=-1, ignore_index=IGNORE_INDEX),
    )
    if class_dim == -1:
        return inputs, options
    if options.radius:
        return inputs, options._replace(planes=True)
    scores, per_row = _given(inputs, _SCORES), _given(inputs, _PER_ROW)
    planes = _are_planes(kind, scores, backend)
    for name, tensor in scores.items():
        scores[name] = tensor.flatten(2) if planes else tensor.movedim(1, -1).flatten(0, -2)
    for name, tensor in per_row.items():
        per_row[name] = tensor.flatten(int(planes))
    return inputs._replace(**scores, **per_row), options._replace(planes=planes)
