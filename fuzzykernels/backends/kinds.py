"""The kinds of loss that the kernels compute, and the arguments of each.

csrc/common/kinds.h repeats the enumerations and signatures, and a test holds the two together.
"""

from enum import IntEnum
from typing import NamedTuple

import torch
from torch import Tensor

Weight = float | Tensor

LOG_FLOOR = 2.2e-16


class Kind(IntEnum):
    """Compiled graphs store these numbers, so they never change."""

    INVERSE_CROSS_ENTROPY = 0
    MUTUAL_INFORMATION = 1
    JOINT = 2
    OVERCLUSTERING = 3
    CLASSIFICATION = 4
    TEMPORAL = 5
    ENSEMBLE = 6


class Inputs(NamedTuple):
    """A loss's tensors. The first four are ``(batch[, heads], classes)``, with any strides.

    The three views have one type and get gradients. ``labels``, ``mask`` and ``index`` are
    contiguous, with a value a row. ``mask`` selects rows for inverse cross-entropy if the loss has
    that term, else for the joint. ``averages`` and ``counts`` are an ensemble's state.
    """

    anchor: Tensor
    positive: Tensor | None = None
    negative: Tensor | None = None
    targets: Tensor | None = None
    labels: Tensor | None = None
    mask: Tensor | None = None
    index: Tensor | None = None  # type: ignore[assignment]  # it hides tuple.index
    averages: Tensor | None = None
    counts: Tensor | None = None


class Options(NamedTuple):
    """A loss's constants. The last three are an ensemble's."""

    supervised_weight: Weight = 1.0
    unsupervised_weight: Weight = 1.0
    marginal_weight: Weight = 1.0
    log_floor: float = LOG_FLOOR
    reduction: str = "mean"
    from_logits: bool = True
    momentum: float = 0.0
    of_logits: bool = False
    update: bool = False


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

    @property
    def has_joint(self) -> bool:
        return "positive" in self.required


_TWO_VIEWS, _THREE_VIEWS = ("anchor", "positive"), ("anchor", "positive", "negative")
_STATE = ("index", "averages", "counts")

SIGNATURES = {
    Kind.INVERSE_CROSS_ENTROPY: Signature(
        ("anchor", "negative"), ("mask",), ("supervised",), ("p", "q")
    ),
    Kind.MUTUAL_INFORMATION: Signature(_TWO_VIEWS, ("mask",), ("unsupervised",), ("x", "y")),
    # J + Jᵀ in float64, not yet normalised. Its backward pass is that of mutual information, with
    # the result's gradient as the coupling matrix, so backends never see this kind.
    Kind.JOINT: Signature(_TWO_VIEWS, ("mask",), ("unsupervised",), ("x", "y")),
    Kind.OVERCLUSTERING: Signature(_THREE_VIEWS, ("mask",), Terms._fields, _THREE_VIEWS),
    Kind.CLASSIFICATION: Signature(
        (*_TWO_VIEWS, "labels"), (), Terms._fields, (*_TWO_VIEWS, "labels")
    ),
    Kind.TEMPORAL: Signature(
        ("anchor", "targets", "labels"), (), Terms._fields, ("logits", "targets", "labels")
    ),
    Kind.ENSEMBLE: Signature(
        ("anchor", "labels", *_STATE), (), Terms._fields, ("logits", "labels", *_STATE)
    ),
}


def check_signature(kind: Kind, inputs: Inputs, options: Options) -> None:
    """Refuse a combination that no kernel computes."""
    required, optional, outputs, _ = SIGNATURES[kind]
    for name, tensor in zip(Inputs._fields, inputs, strict=True):
        if tensor is None and name in required:
            raise ValueError(f"a loss of kind {kind.name} needs {name}")
        if tensor is not None and name not in required and name not in optional:
            raise ValueError(f"a loss of kind {kind.name} takes no {name}")
    if len(outputs) > 1 and options.reduction != "mean":
        raise ValueError(f"a loss of kind {kind.name} takes no reduction but 'mean'")
    if kind in (Kind.TEMPORAL, Kind.ENSEMBLE) and not (
        options.from_logits and inputs.anchor.dim() == 2
    ):
        raise ValueError(f"a loss of kind {kind.name} takes logits, (batch, classes)")


def as_terms(kind: Kind, results: tuple[Tensor | None, ...]) -> Terms:
    """Name a loss's results, or their gradients."""
    return Terms(**dict(zip(SIGNATURES[kind].outputs, results, strict=True)))


def updating_rows(inputs: Inputs) -> Tensor:
    """The sample that each row updates. Where labels go unchecked, a bad one's row has −1."""
    assert inputs.index is not None
    if inputs.labels is None:
        return inputs.index
    return inputs.index.masked_fill(inputs.labels >= inputs.anchor.shape[1], -1)


def extents(view: Tensor) -> tuple[int, int, int]:
    """``(batch, heads, classes)``, with one head for a matrix."""
    shape = view.shape
    return (shape[0], shape[1], shape[2]) if len(shape) == 3 else (shape[0], 1, shape[1])


def has_row_losses(kind: Kind, options: Options) -> bool:
    """Whether the result has a value a row, which the pass over the rows writes."""
    return kind is Kind.INVERSE_CROSS_ENTROPY and options.reduction == "none"


def empty_losses(kind: Kind, anchor: Tensor, options: Options) -> tuple[Tensor, ...]:
    """Room for the results. Views of one tensor could not be changed in place."""
    if kind is Kind.JOINT:
        return (anchor.new_empty((*anchor.shape[1:], anchor.shape[-1]), dtype=torch.float64),)
    if options.reduction == "none":
        shape = anchor.shape[:-1] if has_row_losses(kind, options) else anchor.shape[1:-1]
        return (anchor.new_empty(shape, dtype=torch.float32),)
    first = anchor.new_empty((), dtype=torch.float32)
    return first, *[torch.empty_like(first) for _ in SIGNATURES[kind].outputs[1:]]
