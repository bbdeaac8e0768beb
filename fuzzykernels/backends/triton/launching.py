"""The host's side of a launch: the device, and tensors as arguments.

Triton compiles a kernel anew when an argument is None, 1, or a multiple of 16 for the first time.
Only the large tensors gain from that.
"""

import warnings
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
import triton
import triton.language as tl
from torch import Tensor

from fuzzykernels.backends.interface import Call, LaunchError, Weight
from fuzzykernels.backends.triton.plans import Plan, plane_plan, row_plan

# Triton reads this as it decorates each kernel, and all are decorated as the package loads.
is_interpreted = bool(triton.knobs.runtime.interpret)

Strides = tuple[int, int, int] | None


class Launch(NamedTuple):
    """What the two passes of a loss need to know of its views."""

    plan: Plan
    strides: tuple[Strides, ...]
    batch: int
    images: int
    """1 for rows."""


# Triton looks inside a tuple whatever it is told, so a stride travels as an odd 64-bit number.
_DISGUISE = 2**62 + 1
_DISGUISE_IN_KERNEL = tl.constexpr(_DISGUISE)


def kernel(*small: str) -> Callable[[Callable[..., None]], Any]:
    """Decorate a kernel that is compiled once for all values and addresses of these arguments."""
    return triton.jit(do_not_specialize=small)


def launch(
    function: Any, like: Tensor, programs: int, options: dict[str, Any], *arguments: object
) -> None:
    """Queue a kernel on the current stream of the device that holds ``like``."""
    if programs == 0:
        return
    run = function[(programs,)]
    try:
        if is_interpreted:
            # NumPy warns of every infinity and NaN, which are ordinary values in unused lanes.
            with warnings.catch_warnings(action="ignore", category=RuntimeWarning):
                run(*arguments)
        elif (device := like.get_device()) == torch.cuda.current_device():
            run(*arguments, **options)
        else:
            with torch.cuda.device(device):
                run(*arguments, **options)
    except Exception as error:  # Triton, ptxas, the C compiler and the driver each have their own
        raise LaunchError(f"Triton could not run {function.__name__}: {_cause(error)}") from error


def _cause(error: BaseException) -> str:
    """Triton wraps an error once for each function that it was compiling, and quotes the source."""
    while error.__cause__ is not None:
        error = error.__cause__
    message = getattr(error, "error_message", None) or str(error)
    return f"{type(error).__name__}: {' '.join(message.split())[:300]}"


def disguised(row: int, head: int, column: int) -> Strides:
    return _DISGUISE + 2 * row, _DISGUISE + 2 * head, _DISGUISE + 2 * column


@triton.jit
def stride(strides: tl.tuple, AXIS: tl.constexpr) -> tl.tensor:
    return (strides[AXIS] - _DISGUISE_IN_KERNEL) >> 1


def _strides(view: Tensor | None, planes: bool) -> Strides:
    if view is None:
        return None
    strides = view.stride()
    if planes:
        return disguised(strides[2], strides[0], strides[1])
    return disguised(strides[0], strides[1] if len(strides) == 3 else 0, strides[-1])


def views_of(call: Call) -> tuple[Tensor, Tensor | None, Tensor | None]:
    return call.anchor, call.positive, call.negative


def numbers(*weights: Weight) -> tuple[Weight, ...]:
    """An integer would be another kernel."""
    return tuple([each if isinstance(each, Tensor) else float(each) for each in weights])


def plan_rows(call: Call, *views: Tensor | None, itemsize: int = 0) -> Launch:
    """The launch of a pass over the rows of these views that has no product to make."""
    batch, heads, classes = call.extents
    is_dense, strides = layout_of(*views, planes=call.planes)
    if call.planes:
        return Launch(plane_plan(batch, heads, classes), strides, batch, heads)
    plan = row_plan(batch, heads, classes, is_dense * (itemsize or call.anchor.itemsize))
    return Launch(plan, strides, batch, 1)


def layout_of(*views: Tensor | None, planes: bool = False) -> tuple[bool, tuple[Strides, ...]]:
    """Whether all views are dense, which is contiguous from a multiple of 16 bytes, and the
    strides of their rows, heads and classes. Dense views need none."""
    is_dense = True
    for view in views:
        if view is not None:
            address = view.data_ptr()
            # A freed storage keeps its tensor's shape.
            if not address and view.numel():
                raise ValueError("an input tensor has no memory")
            if address % 16 or not view.is_contiguous():
                is_dense = False
    return is_dense, (None,) * len(views) if is_dense else tuple(
        [_strides(v, planes) for v in views]
    )
