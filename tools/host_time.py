"""Times the host's side of each CUDA loss, with launches that do nothing. It needs no GPU."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from fuzzykernels.bench.cases import LOSSES, Case
from fuzzykernels.bench.roofline import empty_step
from fuzzykernels.bench.timing import interleaved
from tools.gpu_model.recording import idle_cuda

_SECONDS = 3


class _Empty(torch.autograd.Function):
    """Allocates a scalar and each input's gradient, and computes nothing."""

    @staticmethod
    def forward(ctx: Any, *views: Tensor) -> Tensor:
        ctx.views = views
        return views[0].new_empty(())

    @staticmethod
    def backward(ctx: Any, upstream: Tensor) -> tuple[Tensor, ...]:
        return tuple(map(torch.empty_like, ctx.views))


def _empty_on(leaves: list[Tensor]) -> Callable[[], object]:
    upstream = torch.ones(())
    return lambda: torch.autograd.grad(_Empty.apply(*leaves), leaves, upstream)


def main() -> None:
    cpu = torch.device("cpu")
    print("Forward + backward in µs, with no launch, beside two empty autograd Functions.\n")
    print(f"{'Loss':<31}{'Shape':<10}{'cuda':>6}{'On the same inputs':>20}{'On one element':>18}")
    with idle_cuda(records=False):
        for name, loss in LOSSES.items():
            if loss.ranks == (4,):  # torch's own operations would run on the CPU, and be timed
                continue
            # A GPU's allocator takes as long for any size, which the CPU's does not.
            case = Case(name, loss.shapes[0], cpu)
            steps = {"cuda": case.fused("cuda"), "same": _empty_on(case.leaves)}
            timings = interleaved(steps | {"least": empty_step(cpu)}, cpu, _SECONDS)
            ours, *empties = (timing.median for timing in timings.values())
            same, least = (f"{empty:.0f} ({ours / empty:.2f}×)" for empty in empties)
            size = "×".join(map(str, case.shape))
            print(f"{name:<31}{size:<10}{ours:>6.0f}{same:>20}{least:>18}")


if __name__ == "__main__":
    main()
