"""What the losses' equations share. Each loss's own is in its file, in PyTorch.

They are stable at any logit, and autograd differentiates them to any order on any device.
"""

import math
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import Tensor

from fuzzykernels.backends.distributed import Group, kept_local, summed
from fuzzykernels.backends.interface import Weight
from fuzzykernels.backends.reading import is_free_to_read, is_traced

# Of the rows that an equation takes at once: what the caches hold, or what hides a GPU's launches.
_CPU_ELEMENTS, _GPU_ELEMENTS = 2**18, 2**24
_LONGEST_IN_TURN = 4096


def loss_type(tensor: Tensor) -> torch.dtype:
    """float32, or float64 for float64."""
    return torch.float64 if tensor.dtype is torch.float64 else torch.float32


def widened(tensor: Tensor) -> Tensor:
    """In the loss's type. The 16-bit gradients of its uses are then added before their rounding."""
    return tensor.to(loss_type(tensor))


def widest_type(tensor: Tensor) -> torch.dtype:
    return torch.float32 if tensor.device.type == "mps" else torch.float64


def is_finite(tensor: Tensor) -> bool:
    """Whether it is known to need no guard. On the CPU, a guard costs ten times this test."""
    return not is_traced() and is_free_to_read(tensor) and math.isfinite(tensor.detach().sum())


def log_softmax(logits: Tensor) -> Tensor:
    """On the CPU, torch's own adds terms in turn, and loses the small ones of a long row."""
    if logits.shape[-1] <= _LONGEST_IN_TURN or not logits.is_cpu:
        return logits.log_softmax(-1)
    below = logits - logits.detach().amax(-1, keepdim=True)
    return below - below.exp().sum(-1, keepdim=True).log()


def guarded(rows: Tensor | None, logits: Tensor) -> Tensor:
    """Logits whose other rows are finite, so that a gradient of 0 stays 0 through their softmax."""
    return logits if rows is None or is_finite(logits) else only(rows, logits)


def only(rows: Tensor | None, tensor: Tensor) -> Tensor:
    """Zero the other rows. Selecting, unlike multiplying, also stops a NaN."""
    if rows is None:
        return tensor
    return torch.where(rows.view(*rows.shape, *[1] * (tensor.dim() - rows.dim())), tensor, 0)


def tempered(logits: Tensor, temperature: Weight) -> Tensor:
    """Measured from the largest, since dividing large logits would round away their differences."""
    if (
        not isinstance(temperature, Tensor)
        and not torch.compiler.is_compiling()
        and temperature == 1
    ):
        return logits
    return (logits - logits.detach().amax(-1, keepdim=True)) / temperature


def pieces(*tensors: Any) -> Iterator[tuple[Any, ...]]:
    """The same few rows of each tensor at a time, so that temporaries stay small."""
    first = tensors[0]
    most = _CPU_ELEMENTS if first.is_cpu else _GPU_ELEMENTS
    if torch.compiler.is_compiling() or first.numel() <= most:
        return iter([tensors])
    step = max(most // first[0].numel(), 1)
    parts = [[None] * len(first) if each is None else each.split(step) for each in tensors]
    return zip(*parts, strict=False)


def by_rows(function: Callable[..., Tensor], *tensors: Tensor | None) -> Tensor:
    """A function that gives a value for each row, applied to ``pieces``."""
    results = [function(*piece) for piece in pieces(*tensors)]
    return results[0] if len(results) == 1 else torch.cat(results)


def reduced(losses: Tensor, rows: Tensor | None, reduction: str, group: Group) -> Tensor:
    """Over the counted rows of all processes. The mean of none is 0."""
    losses = only(rows, losses)
    if reduction == "none":
        return kept_local(losses, group)
    total = summed(losses.sum(), group)
    if reduction == "sum":
        return total
    if rows is None and group is None:
        return total / max(losses.numel(), 1)
    count = only(rows, torch.ones_like(losses, dtype=torch.int64)).sum()
    return total / summed(count, group).clamp(min=1)
