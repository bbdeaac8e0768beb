"""Checks that read a tensor's values: at every call on the CPU, and once on other devices."""

import torch
from torch import Tensor

from fuzzykernels.backends.interface import Call
from fuzzykernels.backends.reading import is_free_to_read

# So many rows are looked at, of which so many must tell. csrc/cpu/values.h repeats the second.
_SAMPLED_ROWS, _TELLING_ROWS = 16, 4


def has_negative(tensor: Tensor, mask: Tensor | None = None, planes: bool = False) -> bool:
    """In the rows of the mask."""
    # The minimum is the quick test; a NaN hides it, and masked rows may hold anything.
    if tensor.detach().min() >= 0:
        return False
    is_negative = tensor.movedim(1, -1) < 0 if planes else tensor < 0
    return bool((is_negative if mask is None else is_negative[mask]).any())


def can_tell(call: Call) -> bool:
    """Whether a call has enough rows to tell probabilities from logits."""
    return call.anchor.numel() >= _TELLING_ROWS * call.anchor.shape[call.class_dim]


def are_probabilities(view: Tensor, mask: Tensor | None = None, planes: bool = False) -> bool:
    """Whether the first counted rows are all distributions, and several are not one-hot."""
    rows = view.detach().movedim(1, -1) if planes else view.detach()
    if mask is None:
        rows = rows[: 1 if planes else _SAMPLED_ROWS]
    else:
        rows = rows[mask.nonzero()[:_SAMPLED_ROWS].unbind(1)]
    rows = rows.flatten(0, -2)[:_SAMPLED_ROWS]
    if len(rows) < _TELLING_ROWS or not rows.min() >= 0:
        return False
    # Probabilities keep the rounding of a 16-bit type when they are widened.
    narrow = [
        each for each in (torch.bfloat16, torch.float16) if rows.equal(rows.to(each).to(rows))
    ]
    slack = torch.finfo(narrow[0]).eps if narrow else 1e-4
    sum_to_one = (rows.sum(-1, dtype=torch.float32) - 1).abs().max() <= slack
    return bool(sum_to_one) and int(((rows > 0).sum(-1) > 1).sum()) >= _TELLING_ROWS


def refuse_probabilities(name: str, view: Tensor, mask: Tensor | None, call: Call) -> None:
    """A second softmax would leave a loss with almost no gradient, and give no sign of it."""
    if are_probabilities(view, mask, call.planes):
        cure = " or pass from_logits=False," if "from_logits" in call.fields else ""
        raise ValueError(
            f"{name} holds probabilities, as its rows are non-negative and sum to 1, but logits "
            f"are expected. Leave out the softmax,{cure} or pass {name}.log()"
        )


def check_labels(labels: Tensor, classes: int) -> None:
    """Refuse a label past the last class."""
    if is_free_to_read(labels) and (label := int(labels.max())) >= classes:
        raise ValueError(
            f"labels holds {label} but there are {classes} classes; "
            f"use 0 to {classes - 1}, and for an unlabelled row a negative label or ignore_index"
        )
