"""What a loss's declaration is made of, and the arguments that several losses share."""

from collections.abc import Callable
from typing import Any, Literal, NamedTuple

import torch
from torch import Tensor

from fuzzykernels.backends.interface import Call
from fuzzykernels.backends.reference import loss_type
from fuzzykernels.losses.dispatch import checks, values

# In the order in which a declaration lists them:
#   view     scores that get a gradient
#   scores   constants with an axis of classes, as a view has
#   rows     a value a row
#   classes  a value a class
#   state    any other tensor, which the backward pass does not read
#   number   a number that a schedule may change, or a 0-d tensor
#   int, float, bool, str   an option that stays the same from call to call
#   SymInt   a size, for which a compiled graph need not be made again
Role = Literal[
    "view", "scores", "rows", "classes", "state", "number", "int", "SymInt", "float", "bool", "str"
]


class Argument(NamedTuple):
    """One argument of a loss."""

    name: str
    role: Role
    check: Callable[[str, Any, Call, str], Any] = lambda name, value, call, first: value
    """From its name and value, the call so far and the first view's name, to what kernels take."""
    check_values: Callable[[str, Any, Call], None] | None = None
    """For a tensor, where its values can be read."""
    field: str = ""
    """Its field of ``Call``, if that is not its name."""
    bounds: tuple[float, float] | None = None
    """Of a number."""
    is_masked: bool = True
    """Whether its rows outside the mask may hold anything."""


def view(name: str, field: str = "anchor", is_masked: bool = True) -> Argument:
    """Logits, or with ``from_logits=False`` probabilities."""

    def check_values(name: str, scores: Tensor, call: Call) -> None:
        if call.from_logits:
            values.refuse_probabilities(name, scores, call.mask if is_masked else None, call)
        elif values.has_negative(scores, call.mask if is_masked else None, call.planes):
            raise ValueError(
                f"{name} has negative values but from_logits=False expects probabilities; "
                "pass from_logits=True for logits"
            )

    return Argument(name, "view", check_values=check_values, field=field, is_masked=is_masked)


def not_negative(expected: str) -> Callable[[str, Tensor, Call], None]:
    """A ``check_values``, with what its error should say was expected."""

    def check_values(name: str, given: Tensor, call: Call) -> None:
        mask = None if given is call.class_weight else call.mask
        if values.has_negative(given, mask, call.planes and given is call.targets):
            raise ValueError(f"{name} has negative values; expected {expected}")

    return check_values


def weight(name: str, field: str = "") -> Argument:
    """Any number, or a 0-d tensor."""
    return Argument(
        name,
        "number",
        lambda name, value, call, _: checks.weight(name, value, call.anchor),
        None,
        field,
    )


def bounded(name: str, lowest: float, highest: float) -> Argument:
    """A number within these bounds, or a 0-d tensor, which the backward pass reads too."""

    def check(name: str, value: Any, call: Call, _: str) -> Any:
        value = checks.weight(name, value, call.anchor)
        # A schedule may change a tensor in place before the backward pass.
        return value.clone() if isinstance(value, Tensor) else checks.within(name, value, *bounds)

    def check_values(name: str, value: Tensor, _: Call) -> None:
        # Rounding to float32 may have moved a value past its bound.
        checks.within(name, float(f"{float(value):.6g}"), *bounds)

    bounds = lowest, highest
    return Argument(name, "number", check, check_values, bounds=bounds)


def per_row(name: str, given: Any, types: str, call: Call, first: str) -> Tensor:
    """A contiguous value a row, of one of these ``checks.TYPES``."""
    like = call.anchor
    expected = like.shape[0], *(like.shape[2:] if call.planes else ())
    checks.tensor(name, given, types, like, first)
    if call.is_upsampled:
        expected = like.shape[0], *call.labels.shape[1:]
    return checks.shaped(name, given, expected, like, first).contiguous()


def _mask(name: str, given: Any, call: Call, first: str) -> Tensor | None:
    return None if given is None else per_row(name, given, checks.BOOLEANS, call, first)


def _labels(name: str, given: Any, call: Call, first: str) -> Tensor:
    ignored = checks.count("ignore_index", call.ignore_index, -(2**63))
    labels = per_row(name, given, checks.INTEGERS, call, first).to(torch.int64)
    return labels.masked_fill(labels == ignored, -1) if ignored >= 0 else labels


def _sample_weight(name: str, given: Any, call: Call, first: str) -> Tensor | None:
    if given is None:
        return None
    weights = per_row(name, given, checks.NUMBERS, call, first)
    return checks.constant(weights, loss_type(call.anchor))


def _class_weight(name: str, given: Any, call: Call, first: str) -> Tensor | None:
    if given is None:
        return None
    like = call.anchor
    checks.tensor(name, given, checks.NUMBERS, like, first)
    checks.shaped(name, given, [like.shape[call.class_dim]], like, first)
    return checks.constant(given, loss_type(like)).contiguous()


MASK = Argument("mask", "rows", _mask)
LABELS = Argument("labels", "rows", _labels)
SAMPLE_WEIGHT = Argument("sample_weight", "rows", _sample_weight, not_negative("0 or more"))
CLASS_WEIGHT = Argument("class_weight", "classes", _class_weight, not_negative("0 or more"))
TERM_WEIGHTS = weight("supervised_weight"), weight("unsupervised_weight")
MOMENTUM = Argument("momentum", "float", lambda _, value, *call: checks.momentum(value))
REDUCTION = Argument("reduction", "str", lambda _, value, *call: checks.reduction(value))
FROM_LOGITS = Argument("from_logits", "bool", lambda _, value, *call: bool(value))
IGNORE = Argument(
    "ignore_index", "int", lambda name, value, *call: checks.count(name, value, -(2**63))
)
CLASS_DIM = Argument("class_dim", "int")
