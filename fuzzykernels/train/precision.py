"""Keeps cuDNN from computing float32 in TF32, which it does by default."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch


@contextmanager
def ieee_float32(device: torch.device) -> Iterator[None]:
    """A context in which float32 convolutions keep all 24 bits, and not TF32's 11.

    torch has an older flag beside ``fp32_precision``, and reading it raises while the two disagree.
    ``cudnn.flags`` in a caller's module reads it, so both are set, and both are put back.
    """
    if device.type != "cuda":
        yield
        return
    cudnn: Any = torch.backends.cudnn
    before = {operation: operation.fp32_precision for operation in (cudnn.conv, cudnn.rnn)}
    for operation in before:
        operation.fp32_precision = "ieee"
    try:
        allowed_tf32 = cudnn.allow_tf32
    except RuntimeError:  # It disagrees with "ieee".
        allowed_tf32 = True
    cudnn.allow_tf32 = False  # which also resets both operations
    for operation in before:
        operation.fp32_precision = "ieee"
    try:
        yield
    finally:
        cudnn.allow_tf32 = allowed_tf32
        for operation, precision in before.items():
            # Left alone where it can be, a value that was inherited goes on being inherited.
            if operation.fp32_precision != precision:
                operation.fp32_precision = precision
