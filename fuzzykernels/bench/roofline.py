"""What the hardware allows: the limits that a loss's time is compared with."""

from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor

from fuzzykernels.bench.timing import interleaved


class Roofline(NamedTuple):
    """Measured limits of one device."""

    copy_gb_per_s: float
    matmul_gflops: float
    empty_function_us: float

    def stored(self) -> dict[str, float]:
        """The limits as a report holds them."""
        return {name: round(value, 1) for name, value in self._asdict().items()}

    def least_us(self, moved_bytes: int, flops: int) -> float:
        """The time that the tightest of the three limits allows."""
        moving = moved_bytes / (1e3 * self.copy_gb_per_s)
        return max(moving, flops / (1e3 * self.matmul_gflops), self.empty_function_us)


class _Empty(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, tensor: Tensor) -> Tensor:
        return tensor.new_empty(())

    @staticmethod
    def backward(ctx: Any, upstream: Tensor) -> Tensor:
        return upstream.new_empty(1)


def empty_step(device: torch.device) -> Callable[[], object]:
    """The forward and backward pass of an autograd Function that computes nothing."""
    leaf, upstream = torch.ones(1, device=device, requires_grad=True), torch.ones((), device=device)
    return lambda: torch.autograd.grad(_Empty.apply(leaf), leaf, upstream)


def measure(device: torch.device, seconds: float) -> Roofline:
    """Time a copy far larger than any cache, a float32 product, and an empty Function."""
    source = torch.ones(2**26, device=device)
    copy = torch.empty_like(source)
    side = 1024 if device.type == "cpu" else 8192
    matrix = torch.ones(side, side, device=device)
    product = torch.empty_like(matrix)
    steps = {
        "copy": lambda: copy.copy_(source),
        "product": lambda: torch.mm(matrix, matrix, out=product),
    }
    timings = interleaved(steps, device, seconds)
    # By itself: straight after a copy that empties every cache, it takes up to twice as long.
    timings |= interleaved({"empty": empty_step(device)}, device, seconds / 4)
    return Roofline(
        2 * source.nbytes / timings["copy"].median / 1e3,
        2 * side**3 / timings["product"].median / 1e3,
        timings["empty"].median,
    )
