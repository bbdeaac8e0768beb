"""Whether a call must be a registered operator.

Eager calls avoid one, since at the papers' sizes torch's dispatcher costs more than the kernels.
"""

import torch
from torch import Tensor

_ORDINARY_TYPES = (Tensor, torch.nn.Parameter)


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
        if isinstance(argument, Tensor) and (
            type(argument) not in _ORDINARY_TYPES or argument.is_neg()
        ):
            return True
    return False
