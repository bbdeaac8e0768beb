"""The kinds of loss that the kernels compute, and the arguments of each.

csrc/common/kinds.h repeats the enumerations and signatures, and a test holds the two together.
"""

import math
from enum import IntEnum
from typing import NamedTuple

import torch
from torch import Tensor

Weight = float | Tensor

LOG_FLOOR = 2.2e-16
IGNORE_INDEX = -100


class Kind(IntEnum):
    """Compiled graphs store these numbers, so they never change."""

    INVERSE_CROSS_ENTROPY = 0
    MUTUAL_INFORMATION = 1
    JOINT = 2
    OVERCLUSTERING = 3
    CLASSIFICATION = 4
    TEMPORAL = 5
    ENSEMBLE = 6
    SOFT_CROSS_ENTROPY = 7
    CONSISTENCY_MSE = 8
    CONSISTENCY_KL = 9
    PSEUDO_LABEL = 10
    WINDOW = 11


class Inputs(NamedTuple):
    """A loss's tensors. The first four are ``(batch[, heads], classes)``, with any strides.

    The three views have one type and get gradients. A teacher is the ``positive``. One row of
    ``targets`` may serve all heads. The rest are contiguous, and the weights float32. ``labels``,
    ``mask``, ``sample_weight`` and ``index`` have a value a row. ``mask`` selects rows for inverse
    cross-entropy if the loss has that term, else for all terms. ``averages`` and ``counts`` are an
    ensemble's state.
    """

    anchor: Tensor
    positive: Tensor | None = None
    negative: Tensor | None = None
    targets: Tensor | None = None
    labels: Tensor | None = None
    mask: Tensor | None = None
    sample_weight: Tensor | None = None
    class_weight: Tensor | None = None
    index: Tensor | None = None  # type: ignore[assignment]  # it hides tuple.index
    averages: Tensor | None = None
    counts: Tensor | None = None


class Options(NamedTuple):
    """A loss's constants. ``momentum``, ``of_logits`` and ``update`` are an ensemble's."""

    supervised_weight: Weight = 1.0
    unsupervised_weight: Weight = 1.0
    marginal_weight: Weight = 1.0
    log_floor: float = LOG_FLOOR
    reduction: str = "mean"
    from_logits: bool = True
    momentum: float = 0.0
    of_logits: bool = False
    update: bool = False
    temperature: float = 1.0
    threshold: float = 0.0
    planes: bool = False
    """The views are ``(images, classes, positions)``, and a value a row is ``(images, positions)``.
    Kernels take the positions as rows and the images as heads, which then share one joint."""
    radius: int = 0
    """Until ``losses/dispatch/shifts.py`` has used it up, the positions keep their two axes."""
    per_shift: bool = False
    # The dispatcher turns these two into the tensors' layout and values. No kernel sees them.
    class_dim: int = -1
    ignore_index: int = IGNORE_INDEX


class Terms(NamedTuple):
    """Losses or their gradients by name, with None for a term that a loss does not return."""

    total: Tensor | None = None
    supervised: Tensor | None = None
    unsupervised: Tensor | None = None


class Signature(NamedTuple):
    """Which fields of ``Inputs`` a kind takes, and which of ``Terms`` it returns.

    Only a kind with one result takes a ``reduction``. With "none", a supervised loss has a value a
    row and head, and an unsupervised one a value a head.
    """

    required: tuple[str, ...]
    optional: tuple[str, ...]
    outputs: tuple[str, ...]
    names: tuple[str, ...]
    """The public names of the required fields, for messages."""
    has_joint: bool = False


_TWO_VIEWS, _THREE_VIEWS = ("anchor", "positive"), ("anchor", "positive", "negative")
_STATE = ("index", "averages", "counts")

_INFORMATION = Signature(_TWO_VIEWS, ("mask",), ("unsupervised",), ("x", "y"), True)
_CONSISTENCY = Signature(_TWO_VIEWS, ("mask",), ("supervised",), ("student", "teacher"))

SIGNATURES = {
    Kind.INVERSE_CROSS_ENTROPY: Signature(
        ("anchor", "negative"), ("mask",), ("supervised",), ("p", "q")
    ),
    Kind.MUTUAL_INFORMATION: _INFORMATION,
    # J + Jᵀ in float64, not yet normalised. Its backward pass is that of mutual information, with
    # the result's gradient as the coupling matrix, so backends never see this kind.
    Kind.JOINT: _INFORMATION,
    Kind.OVERCLUSTERING: Signature(_THREE_VIEWS, ("mask",), Terms._fields, _THREE_VIEWS, True),
    Kind.CLASSIFICATION: Signature(
        (*_TWO_VIEWS, "labels"), ("mask",), Terms._fields, (*_TWO_VIEWS, "labels"), True
    ),
    Kind.TEMPORAL: Signature(
        ("anchor", "targets", "labels"), ("mask",), Terms._fields, ("logits", "targets", "labels")
    ),
    Kind.ENSEMBLE: Signature(
        ("anchor", "labels", *_STATE), ("mask",), Terms._fields, ("logits", "labels", *_STATE)
    ),
    Kind.SOFT_CROSS_ENTROPY: Signature(
        ("anchor", "targets"),
        ("mask", "sample_weight", "class_weight"),
        ("supervised",),
        ("logits", "targets"),
    ),
    Kind.CONSISTENCY_MSE: _CONSISTENCY,
    Kind.CONSISTENCY_KL: _CONSISTENCY,
    Kind.PSEUDO_LABEL: _CONSISTENCY,
    # Mutual information whose positive is float32 sums of probabilities, whatever the anchor is,
    # and gets no gradient. The anchor's gradient may be the positive's memory.
    Kind.WINDOW: _INFORMATION,
}


def check_signature(kind: Kind, inputs: Inputs, options: Options) -> None:
    """Refuse a combination that no kernel computes."""
    required, optional, outputs, _, has_joint = SIGNATURES[kind]
    for name, tensor in zip(Inputs._fields, inputs, strict=True):
        if tensor is None and name in required:
            raise ValueError(f"a loss of kind {kind.name} needs {name}")
        if tensor is not None and name not in required and name not in optional:
            raise ValueError(f"a loss of kind {kind.name} takes no {name}")
    if len(outputs) > 1 and options.reduction != "mean":
        raise ValueError(f"a loss of kind {kind.name} takes no reduction but 'mean'")
    if not (options.from_logits or has_joint or kind is Kind.INVERSE_CROSS_ENTROPY):
        raise ValueError(f"a loss of kind {kind.name} takes logits")
    has_positions = options.planes or options.class_dim == 1
    if kind in (Kind.TEMPORAL, Kind.ENSEMBLE) and inputs.anchor.dim() > 2 and not has_positions:
        raise ValueError(f"a loss of kind {kind.name} takes no heads")
    if has_positions and kind is Kind.ENSEMBLE:
        raise ValueError(f"a loss of kind {kind.name} takes no positions")
    if options.radius and kind not in (Kind.MUTUAL_INFORMATION, Kind.JOINT):
        raise ValueError(f"a loss of kind {kind.name} takes no radius")


def as_terms(kind: Kind, results: tuple[Tensor | None, ...]) -> Terms:
    """Name a loss's results, or their gradients."""
    return Terms(**dict(zip(SIGNATURES[kind].outputs, results, strict=True)))


def updating_rows(inputs: Inputs) -> Tensor:
    """The sample that each row updates: −1 if it is masked, or has a bad label unchecked."""
    index = inputs.index
    assert index is not None
    if inputs.labels is not None:
        index = index.masked_fill(inputs.labels >= inputs.anchor.shape[1], -1)
    return index if inputs.mask is None else index.masked_fill(~inputs.mask, -1)


def extents(view: Tensor, planes: bool = False) -> tuple[int, int, int]:
    """``(batch, heads, classes)`` as the kernels see them, with one head for a matrix."""
    shape = view.shape
    if planes:
        return math.prod(shape[2:]), shape[0], shape[1]
    return (shape[0], shape[1], shape[2]) if len(shape) == 3 else (shape[0], 1, shape[1])


def joint_shape(anchor: Tensor, options: Options) -> tuple[int, ...]:
    """``([heads or shifts,] classes, classes)``."""
    if not options.planes:
        return *anchor.shape[1:], anchor.shape[-1]
    shifts = ((2 * options.radius + 1) ** 2,) if options.per_shift else ()
    return *shifts, anchor.shape[1], anchor.shape[1]


def has_row_losses(kind: Kind, options: Options) -> bool:
    """Whether the result has a value a row, which the pass over the rows writes."""
    return options.reduction == "none" and not SIGNATURES[kind].has_joint


def empty_losses(kind: Kind, anchor: Tensor, options: Options) -> tuple[Tensor, ...]:
    """Room for the results. Views of one tensor could not be changed in place."""
    if kind is Kind.JOINT:
        return (anchor.new_empty(joint_shape(anchor, options), dtype=torch.float64),)
    if options.reduction == "none":
        rows = anchor.shape[::2] if options.planes else anchor.shape[:-1]
        shape = rows if has_row_losses(kind, options) else joint_shape(anchor, options)[:-2]
        return (anchor.new_empty(shape, dtype=torch.float32),)
    first = anchor.new_empty((), dtype=torch.float32)
    return first, *[torch.empty_like(first) for _ in SIGNATURES[kind].outputs[1:]]
