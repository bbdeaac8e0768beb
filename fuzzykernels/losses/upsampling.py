"""What the losses share that upsample their logits without storing the result."""

from collections.abc import Sequence

from torch import Tensor
from torch.nn import functional

from fuzzykernels.backends import reference
from fuzzykernels.backends.interface import Call
from fuzzykernels.losses.dispatch.arguments import Argument

# Kernels place a pixel in 32-bit integers.
_LONGEST_SIDE = 2**24

ALIGN_CORNERS = Argument("align_corners", "bool", lambda _, value, *call: bool(value))


def check_images(name: str, call: Call, size: Sequence[int]) -> None:
    """Refuse an anchor that cannot be brought to this size."""
    shape = tuple(call.anchor.shape)
    if not call.planes or len(shape) != 4:
        raise ValueError(
            f"{name} has shape {shape} and class_dim is {call.class_dim}; to upsample, pass "
            "(batch, classes, height, width) and class_dim=1"
        )
    if not all(1 <= side <= _LONGEST_SIDE for side in (*shape[2:], *size)):
        raise ValueError(
            f"{name} is to be upsampled from {shape[2:]} to {tuple(size)}; "
            f"expected sides from 1 to {_LONGEST_SIDE:,}"
        )


def upsampled(call: Call, size: Sequence[int]) -> Tensor:
    """The reference's ``(batch, height, width, classes)``."""
    last = reference.widened(call.anchor).movedim(1, -1).contiguous().movedim(-1, 1)
    full = functional.interpolate(last, size, mode="bilinear", align_corners=call.align_corners)
    return full.movedim(1, -1)
