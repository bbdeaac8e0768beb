"""Checks of shapes, types and devices. The kernels trust whatever passes them.

Each returns its argument as the kernels take it, and the same object if that needs no change.
"""

import numbers
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from fuzzykernels.backends.interface import Weight
from fuzzykernels.backends.reference import loss_type

_FLOATS = (torch.float32, torch.bfloat16, torch.float16, torch.float64)
_INTEGERS = (torch.int64, torch.int32, torch.int16, torch.int8)
_INTEGERS += (torch.uint64, torch.uint32, torch.uint16, torch.uint8)  # type: ignore[assignment]

TYPES = {
    "float32, float16, bfloat16 or float64": _FLOATS,
    "integers such as torch.int64": _INTEGERS,
    "floats or integers": _FLOATS + _INTEGERS,
    "torch.bool": (torch.bool,),
}
FLOATS, INTEGERS, NUMBERS, BOOLEANS = TYPES


def tensor(name: str, given: Any, types: str, like: Tensor | None = None, of: str = "") -> Tensor:
    """A dense tensor of one of these ``TYPES``, on the device of ``like``, whose name is ``of``."""
    if not isinstance(given, Tensor):
        raise TypeError(f"{name} is a {type(given).__name__}; expected a torch.Tensor")
    if given.layout != torch.strided or given.is_nested:
        raise TypeError(f"{name} is a sparse or nested tensor; expected a dense one")
    if given.dtype not in TYPES[types]:
        raise TypeError(f"{name} has type {given.dtype}; expected {types}")
    if like is not None and given.device != like.device:
        raise ValueError(
            f"{name} is on {given.device} but {of} is on {like.device}; move them to one device"
        )
    return given


def shaped(name: str, given: Tensor, expected: Sequence[int], like: Tensor, of: str) -> Tensor:
    """A tensor with the shape that follows from that of ``like``."""
    if given.shape != tuple(expected):
        raise ValueError(
            f"{name} has shape {tuple(given.shape)} but {of} has {tuple(like.shape)}; "
            f"expected {tuple(expected)}"
        )
    return given


def alike(name: str, given: Any, like: Tensor, of: str) -> Tensor:
    """A floating tensor with the shape and device of ``like``."""
    return shaped(name, tensor(name, given, FLOATS, like, of), like.shape, like, of)


def constant(given: Tensor, dtype: torch.dtype) -> Tensor:
    """In this type, and with no gradient."""
    return (given.detach() if given.requires_grad else given).to(dtype)


def class_dim(value: int) -> int:
    """One of the two places that the classes can have."""
    if type(value) is not int or value not in (-1, 1):
        raise ValueError(
            f"class_dim is {value!r}; expected -1 for classes last, or 1 for "
            "(batch, classes, *positions)"
        )
    return value


def _scores_shape(name: str, shape: tuple[int, ...], class_dim: int | None, heads: bool) -> None:
    if len(shape) < 2 or (class_dim != 1 and len(shape) > 2 + heads):
        expected = "(batch, classes)" + (" or (batch, heads, classes)" if heads else "")
        if class_dim == 1:
            expected = "(batch, classes, *positions)"
        elif class_dim is not None and len(shape) > 2:
            expected += "; pass class_dim=1 for (batch, classes, *positions), such as pixels"
        raise ValueError(f"{name} has shape {shape}; expected {expected}")
    if shape[class_dim or -1] < 2:
        raise ValueError(f"{name} has shape {shape}; expected at least 2 classes")
    if len(shape) == 3 and shape[1] == 0:
        raise ValueError(f"{name} has shape {shape}; expected at least 1 head")


def is_autocast(like: Tensor) -> bool:
    return not like.is_meta and torch.is_autocast_enabled(like.device.type)


def views(
    names: Sequence[str], given: Sequence[Any], class_dim: int | None = None, heads: bool = True
) -> Sequence[Tensor]:
    """Scores of one shape, device and type. Autocast mixes types, so there they are widened.

    A loss with no ``class_dim`` gives None.
    """
    first = given[0]
    for name, view in zip(names, given, strict=True):
        if isinstance(view, (list, tuple)) and view and isinstance(view[0], Tensor):
            advice = "call the loss once for each head"
            if heads and class_dim != 1:
                advice = f"use torch.stack({name}, dim=1), which is (batch, heads, classes)"
            raise TypeError(f"{name} is a {type(view).__name__} of tensors; {advice}")
        if name == names[0]:
            _scores_shape(name, tuple(tensor(name, view, FLOATS).shape), class_dim, heads)
        types = first.dtype, alike(name, view, first, names[0]).dtype
        if types[0] != types[1] and (torch.float64 in types or not is_autocast(first)):
            raise TypeError(
                f"{name} has type {types[1]} but {names[0]} has {types[0]}; cast them to one type"
            )
    is_mixed = any(view.dtype != first.dtype for view in given)
    return [view.float() for view in given] if is_mixed else given


def number(name: str, value: Any, expected: str = "a number") -> float:
    """A Python number."""
    if type(value) not in (float, int) and not isinstance(value, numbers.Real):
        raise TypeError(f"{name} is {value!r}; expected {expected}")
    return value if type(value) in (float, int) else float(value)


def within(name: str, value: float, lowest: float, highest: float) -> float:
    if not lowest <= value <= highest:
        raise ValueError(f"{name} is {value}; expected a number from {lowest:g} to {highest:g}")
    return value


def weight(name: str, value: Weight, like: Tensor) -> Weight:
    """A number, or a constant 0-d tensor of the loss's type on the device of ``like``."""
    if not isinstance(value, Tensor):
        return number(name, value, "a number or a 0-d tensor")
    if tensor(name, value, NUMBERS).dim() != 0:
        raise ValueError(
            f"{name} has shape {tuple(value.shape)}; expected a number or a 0-d tensor"
        )
    if value.is_cpu and not like.is_cpu:
        if not torch.compiler.is_compiling():
            return float(value.detach())  # A copy to a GPU would wait for it.
        value = value.to(like.device)
    return constant(tensor(name, value, NUMBERS, like, "the input"), loss_type(like))


def momentum(value: float) -> float:
    """The share of an average that an update keeps."""
    if not 0 <= (value := number("momentum", value)) < 1:
        raise ValueError(f"momentum is {value}; expected 0 <= momentum < 1")
    return value


def count(name: str, value: int, lowest: int) -> int:
    """A whole number that int64 holds."""
    if type(value) is not int:
        if isinstance(value, bool) or not isinstance(value, numbers.Integral):
            raise TypeError(f"{name} is {value!r}; expected an integer")
        value = int(value)
    if not lowest <= value < 2**63:
        raise ValueError(f"{name} is {value}; expected at least {lowest}, and below 2**63")
    return value


def reduction(value: str) -> str:
    """One of torch's three reductions."""
    if value not in ("mean", "sum", "none"):
        raise ValueError(f"reduction is {value!r}; expected 'mean', 'sum' or 'none'")
    return str(value)
