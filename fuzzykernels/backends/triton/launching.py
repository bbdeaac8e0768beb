"""The host's side of a launch: the device, and tensors as arguments.

An argument that is None is known to the compiler, which drops the code that would use it.
"""

import warnings
from typing import Any

import torch
import triton
from torch import Tensor

# Triton reads this as it decorates each kernel, and all are decorated as the package loads.
is_interpreted = bool(triton.knobs.runtime.interpret)


def launch(
    kernel: Any, like: Tensor, programs: int, warps: int, *arguments: object, **options: int
) -> None:
    """Queue a kernel on the current stream of the device that holds ``like``."""
    if programs == 0:
        return
    run = kernel[(programs,)]
    if is_interpreted:
        # NumPy warns of every infinity and NaN, which are ordinary values in unused lanes.
        with warnings.catch_warnings(action="ignore", category=RuntimeWarning):
            run(*arguments)
    elif (device := like.get_device()) == torch.cuda.current_device():
        run(*arguments, num_warps=warps, **options)
    else:
        with torch.cuda.device(device):
            run(*arguments, num_warps=warps, **options)


def strides_of(view: Tensor | None) -> tuple[int, ...] | None:
    """The strides of rows, heads and classes, or None where the shape already gives them."""
    if view is None:
        return None
    # A freed storage keeps its tensor's shape.
    if not view.data_ptr() and view.numel():
        raise ValueError("an input tensor has no memory")
    if view.is_contiguous():
        return None
    strides = view.stride()
    return strides if len(strides) == 3 else (strides[0], 0, strides[1])
