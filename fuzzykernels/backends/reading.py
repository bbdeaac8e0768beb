"""When a tensor's values may be read."""

import torch
from torch import Tensor


def is_traced() -> bool:
    """Whether a compiler, tracer or dispatch mode needs to see every operation."""
    return (
        torch.compiler.is_compiling()
        or torch._C._len_torch_dispatch_stack() > 0
        or torch._C._is_tracing()
    )


def is_readable(tensor: Tensor) -> bool:
    """Whether it has values that the host may wait for."""
    return not (
        torch.compiler.is_compiling()
        or tensor.numel() == 0
        or tensor.is_meta
        or torch._C._are_functorch_transforms_active()
        or isinstance(tensor, torch._subclasses.FakeTensor)
        or (tensor.is_cuda and _may_not_wait())
    )


def _may_not_wait() -> bool:
    return torch.cuda.is_current_stream_capturing() or torch.cuda.get_sync_debug_mode() != 0


def is_free_to_read(tensor: Tensor) -> bool:
    return tensor.is_cpu and is_readable(tensor)
