"""Checks of shapes, types and devices. The kernels trust whatever passes them."""

import math
import numbers
from typing import Any

import torch
from torch import Tensor

from fuzzykernels.backends.distributed import Group
from fuzzykernels.backends.kinds import Options, Weight
from fuzzykernels.backends.reference import loss_type

_FLOATS = (torch.float32, torch.bfloat16, torch.float16, torch.float64)
_INTEGERS = (torch.int64, torch.int32, torch.int16, torch.int8, torch.uint8)

# 1 GiB in float32, and several times that while the loss is worked out in float64.
MAX_JOINT_ENTRIES = 2**28
# With a joint for each shift, whose spectra take many times their size.
MAX_SHIFTED_ENTRIES = 2**24
MAX_RADIUS = 64


def _dense(name: str, tensor: Tensor) -> None:
    if not isinstance(tensor, Tensor):
        raise TypeError(f"{name} is a {type(tensor).__name__}; expected a torch.Tensor")
    if tensor.layout != torch.strided or tensor.is_nested:
        raise TypeError(f"{name} is a sparse or nested tensor; expected a dense one")


def floating(name: str, tensor: Tensor) -> None:
    """A dense tensor of a floating type that the losses take."""
    if type(tensor) is not Tensor or tensor.layout is not torch.strided or tensor.is_nested:
        _dense(name, tensor)
    if tensor.dtype not in _FLOATS:
        raise TypeError(
            f"{name} has type {tensor.dtype}; expected float32, float16, bfloat16 or float64"
        )


def same_device(name: str, tensor: Tensor, first_name: str, first: Tensor) -> None:
    """Two tensors on one device."""
    if tensor.device != first.device:
        raise ValueError(
            f"{name} is on {tensor.device} but {first_name} is on {first.device}; "
            "move them to one device"
        )


def alike(name: str, tensor: Any, first_name: str, first: Tensor) -> None:
    """A floating tensor with the shape and device of the first."""
    floating(name, tensor)
    if tensor.shape != first.shape:
        raise ValueError(
            f"{name} has shape {tuple(tensor.shape)} but {first_name} has {tuple(first.shape)}; "
            "pass the same rows, heads and classes of both"
        )
    if not (tensor.is_cpu and first.is_cpu):
        same_device(name, tensor, first_name, first)


def _refuse_listed_heads(name: str, given: Any, with_heads: bool) -> None:
    if isinstance(given, (list, tuple)) and given and isinstance(given[0], Tensor):
        advice = "call the loss once for each head"
        if with_heads:
            advice = f"stack heads as torch.stack({name}, dim=1), which is (batch, heads, classes)"
        raise TypeError(
            f"{name} is a {type(given).__name__} of tensors; expected one torch.Tensor: {advice}"
        )


def class_dim(value: int) -> None:
    """One of the two places that the classes can have."""
    if type(value) is not int or value not in (-1, 1):
        raise ValueError(
            f"class_dim is {value!r}; expected -1 for classes last, or 1 for "
            "(batch, classes, *positions)"
        )


def scores(
    name: str, tensor: Tensor, with_heads: bool = True, class_dim: int | None = None
) -> None:
    """Logits or probabilities of at least two classes. A loss with no ``class_dim`` gives None."""
    _refuse_listed_heads(name, tensor, with_heads and class_dim != 1)
    floating(name, tensor)
    shape = tensor.shape
    if len(shape) < 2 or (class_dim != 1 and len(shape) > 2 + with_heads):
        expected = "(batch, classes)" + (" or (batch, heads, classes)" if with_heads else "")
        if class_dim == 1:
            expected = "(batch, classes, *positions)"
        elif class_dim is not None and len(shape) > 2:
            expected += "; pass class_dim=1 for (batch, classes, *positions), such as pixels"
        raise ValueError(f"{name} has shape {tuple(shape)}; expected {expected}")
    if shape[class_dim or -1] < 2:
        raise ValueError(f"{name} has shape {tuple(shape)}; expected at least 2 classes")
    if len(shape) == 3 and shape[1] == 0:
        raise ValueError(f"{name} has shape {tuple(shape)}; expected at least 1 head")


def views(
    names: tuple[str, ...], tensors: tuple[Any, ...], class_dim: int | None = None
) -> tuple[Tensor, ...]:
    """Scores of one shape, device and type. Autocast mixes types, so there they are widened."""
    first = tensors[0]
    scores(names[0], first, True, class_dim)
    mixed = False
    for position in range(1, len(tensors)):
        name, tensor = names[position], tensors[position]
        _refuse_listed_heads(name, tensor, class_dim != 1)
        alike(name, tensor, names[0], first)
        if tensor.dtype != first.dtype:
            mixed = True
            autocast = not first.is_meta and torch.is_autocast_enabled(first.device.type)
            if not autocast or torch.float64 in (first.dtype, tensor.dtype):
                raise TypeError(
                    f"{name} has type {tensor.dtype} but {names[0]} has {first.dtype}; "
                    "cast them to one type"
                )
    return tuple(tensor.float() for tensor in tensors) if mixed else tensors


def joint_size(name: str, tensor: Tensor, class_dim: int = -1) -> None:
    """Refuse a joint that would exhaust memory."""
    heads = tensor.shape[1] if tensor.dim() == 3 and class_dim == -1 else 1
    if (entries := heads * tensor.shape[class_dim] ** 2) > MAX_JOINT_ENTRIES:
        raise ValueError(
            f"{name} has shape {tuple(tensor.shape)}, so its joint would have {entries:,} "
            f"entries; heads × classes² may be at most {MAX_JOINT_ENTRIES:,}"
        )


def radius(name: str, value: int, per_shift: bool, first: Tensor, class_dim: int) -> int:
    """The largest shift between two pixels that are paired."""
    value = count(name, value, 0)
    if value and (first.dim() != 4 or class_dim != 1):
        raise ValueError(
            f"{name} is {value}, which needs pixels: (batch, classes, height, width) with "
            f"class_dim=1. The input has shape {tuple(first.shape)} and class_dim is {class_dim}"
        )
    if value > MAX_RADIUS:
        raise ValueError(f"{name} is {value}; expected at most {MAX_RADIUS}")
    if value and per_shift and ((2 * value + 1) * first.shape[1]) ** 2 > MAX_SHIFTED_ENTRIES:
        raise ValueError(
            f"{name} is {value} and there are {first.shape[1]} classes; with a joint for each "
            f"shift, (2 · {name} + 1) × classes may be at most {math.isqrt(MAX_SHIFTED_ENTRIES):,}"
        )
    return value


def _one_per_row(name: str, tensor: Tensor, first_name: str, first: Tensor, class_dim: int) -> None:
    expected = (first.shape[0], *(first.shape[2:] if class_dim == 1 else ()))
    if tensor.shape != expected:
        raise ValueError(
            f"{name} has shape {tuple(tensor.shape)} but {first_name} has {tuple(first.shape)}; "
            f"expected {expected}"
        )
    if not (tensor.is_cpu and first.is_cpu):
        same_device(name, tensor, first_name, first)


def mask(rows: Tensor | None, first_name: str, first: Tensor, class_dim: int = -1) -> Tensor | None:
    """One boolean a row, made contiguous."""
    if rows is None:
        return None
    _dense("mask", rows)
    if rows.dtype != torch.bool:
        raise TypeError(f"mask has type {rows.dtype}; expected torch.bool")
    _one_per_row("mask", rows, first_name, first, class_dim)
    return rows if rows.is_contiguous() else rows.contiguous()


def integers(name: str, tensor: Any, first_name: str, first: Tensor, class_dim: int = -1) -> Tensor:
    """One integer a row, made contiguous int64."""
    _dense(name, tensor)
    if tensor.dtype not in _INTEGERS:
        raise TypeError(f"{name} has type {tensor.dtype}; expected integers such as torch.int64")
    _one_per_row(name, tensor, first_name, first, class_dim)
    if tensor.dtype is torch.int64 and tensor.is_contiguous():
        return tensor
    return tensor.long().contiguous()


def labels(given: Any, first_name: str, first: Tensor, options: Options) -> Tensor:
    """One label a row, negative where it was ``ignore_index``."""
    ignored = count("ignore_index", options.ignore_index, -(2**63))
    checked = integers("labels", given, first_name, first, options.class_dim)
    return checked.masked_fill(checked == ignored, -1) if ignored >= 0 else checked


def constants(name: str, tensor: Any, first_name: str, first: Tensor) -> Tensor:
    """Counts or weights, in the type of the first or of its loss. They get no gradient."""
    _dense(name, tensor)
    if tensor.dtype not in _FLOATS and tensor.dtype not in _INTEGERS:
        raise TypeError(f"{name} has type {tensor.dtype}; expected floats or integers")
    same_device(name, tensor, first_name, first)
    tensor = tensor.detach()
    return tensor if tensor.dtype == first.dtype else tensor.to(loss_type(first))


def sample_weight(given: Any, first_name: str, first: Tensor, class_dim: int) -> Tensor | None:
    """One weight a row, contiguous and of the loss's type."""
    if given is None:
        return None
    weights = constants("sample_weight", given, first_name, first)
    _one_per_row("sample_weight", weights, first_name, first, class_dim)
    return weights.to(loss_type(first)).contiguous()


def class_weight(given: Any, first_name: str, first: Tensor, class_dim: int) -> Tensor | None:
    """One weight a class, contiguous and of the loss's type."""
    if given is None:
        return None
    weights, classes = constants("class_weight", given, first_name, first), first.shape[class_dim]
    if weights.shape != (classes,):
        raise ValueError(
            f"class_weight has shape {tuple(weights.shape)} but {first_name} has {classes} "
            f"classes; expected ({classes},)"
        )
    return weights.to(loss_type(first)).contiguous()


def number(name: str, value: float, lowest: float, highest: float) -> float:
    """A Python number within these bounds."""
    if type(value) is not float and not isinstance(value, numbers.Real):
        raise TypeError(f"{name} is {value!r}; expected a number")
    if not lowest <= float(value) <= highest:
        raise ValueError(f"{name} is {value}; expected a number from {lowest:g} to {highest:g}")
    return float(value)


def weight(name: str, value: Weight, like: Tensor) -> Weight:
    """A float, or a constant 0-d tensor of the loss's type on the inputs' device."""
    if type(value) is float:
        return value
    if not isinstance(value, Tensor):
        if not isinstance(value, numbers.Real):
            raise TypeError(f"{name} is {value!r}; expected a number or a 0-d tensor")
        return float(value)
    _dense(name, value)
    if value.dim() != 0 or value.is_complex():
        raise ValueError(
            f"{name} is a {value.dtype} tensor of shape {tuple(value.shape)}; "
            "expected a real number or a 0-d tensor"
        )
    if value.device != like.device:
        if not value.is_cpu:
            same_device(name, value, "the input", like)
        return float(value.detach())
    return value.detach().to(loss_type(like))


def term_weights(options: Options, like: Tensor) -> Options:
    """The options, with the weights of a total's two terms checked."""
    return options._replace(
        supervised_weight=weight("supervised_weight", options.supervised_weight, like),
        unsupervised_weight=weight("unsupervised_weight", options.unsupervised_weight, like),
    )


def momentum(value: float) -> float:
    """The share of an average that an update keeps."""
    if type(value) is not float and not isinstance(value, numbers.Real):
        raise TypeError(f"momentum is {value!r}; expected a number")
    if not 0 <= float(value) < 1:
        raise ValueError(f"momentum is {value}; expected 0 <= momentum < 1")
    return float(value)


def count(name: str, value: int, lowest: int) -> int:
    """A whole number that int64 holds."""
    if type(value) is not int and (
        isinstance(value, bool) or not isinstance(value, numbers.Integral)
    ):
        raise TypeError(f"{name} is {value!r}; expected an integer")
    if not lowest <= int(value) < 2**63:
        raise ValueError(f"{name} is {value}; expected at least {lowest}, and below 2**63")
    return int(value)


def reduction(value: str) -> None:
    """One of torch's three reductions."""
    if value not in ("mean", "sum", "none"):
        raise ValueError(f"reduction is {value!r}; expected 'mean', 'sum' or 'none'")


def group(value: Group) -> None:
    """None, or a process group that this process belongs to."""
    if value is not None and not isinstance(value, torch.distributed.ProcessGroup):
        raise TypeError(f"group is {value!r}; expected a torch.distributed process group or None")
