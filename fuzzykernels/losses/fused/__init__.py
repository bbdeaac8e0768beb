"""Autograd over the fused kernels, each operation in two forms that share their code.

Eager calls use a plain ``autograd.Function``, since at the papers' sizes the dispatcher would
cost more than the kernel. A registered operator serves whatever needs to see the call.
"""

import torch
from torch import Tensor

from fuzzykernels.backends.interface import Weight

_PLAIN_TYPES = (Tensor, torch.nn.Parameter)


def is_traced() -> bool:
    """Whether a compiler, tracer or dispatch mode needs to see every operation."""
    return (
        torch.compiler.is_compiling()
        or torch._C._len_torch_dispatch_stack() > 0
        or torch._C._is_tracing()
    )


def needs_operator(*arguments: object) -> bool:
    """Whether a tracer is watching, or a tensor's memory does not simply hold its values."""
    if is_traced():
        return True
    for argument in arguments:
        if argument is None:
            continue
        if type(argument) in _PLAIN_TYPES:
            if argument.is_neg():  # type: ignore[attr-defined]
                return True
        elif type(argument) is not float and isinstance(argument, Tensor):
            return True
    return False


def as_tensor(weight: Weight, like: Tensor) -> Tensor:
    """A weight as an operator's input, so that a schedule does not recompile at every value."""
    if isinstance(weight, Tensor):
        return weight
    return torch.ones((), dtype=torch.float32, device=like.device) * weight


def refuse_second_derivative() -> None:
    """Autograd cannot see into a kernel, so a gradient's gradient would be silently wrong."""
    if torch.is_grad_enabled():
        raise RuntimeError(
            "the fused kernels have no second derivative; "
            'pass backend="reference" to use create_graph=True'
        )


def plain(upstream: Tensor | None) -> Tensor | None:
    """An upstream gradient whose memory holds its values."""
    return upstream.resolve_neg() if upstream is not None and upstream.is_neg() else upstream


def contiguous_like(tensor: Tensor, dtype: torch.dtype | None = None) -> Tensor:
    """Room for a result. ``empty_like`` takes a third of the time of ``new_empty``."""
    if tensor.is_contiguous() and (dtype is None or dtype == tensor.dtype):
        return torch.empty_like(tensor)
    return tensor.new_empty(tensor.shape, dtype=dtype)


def scalars(like: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Room for three losses. Views of one tensor could not be changed in place."""
    total = like.new_empty((), dtype=torch.float32)
    return total, torch.empty_like(total), torch.empty_like(total)
