"""Times a step of examples/segmentation.py with the fused loss, and with the published one."""

import runpy
from collections.abc import Callable
from functools import partial
from pathlib import Path

import torch
from torch import Tensor

import fuzzykernels as fk
from fuzzykernels.bench import peers
from fuzzykernels.bench.timing import interleaved

EXAMPLE = runpy.run_path(str(Path(__file__).parents[1] / "examples" / "segmentation.py"))


def main() -> None:
    net, (images, _) = EXAMPLE["network"](), EXAMPLE["generate"](EXAMPLE["BATCH"])
    optimiser = torch.optim.Adam(net.parameters())
    views = [net(EXAMPLE["view"](images)).detach().requires_grad_() for _ in "xy"]
    fused = partial(fk.mutual_information_loss, class_dim=1, radius=peers.RADIUS)
    losses: dict[str, Callable[[Tensor, Tensor], Tensor]] = {}
    for form, per_shift in (("one joint", False), ("per shift", True)):
        losses[f"{form}, fused"] = partial(fused, per_shift=per_shift)
        losses[f"{form}, convolution"] = partial(peers.convolution, per_shift=per_shift)
    step = partial(EXAMPLE["step"], net, optimiser, images)
    steps: dict[str, Callable[[], object]] = {
        "network": partial(step, lambda x, y: x.mean() - y.mean())
    }
    for name, loss in losses.items():
        steps[name] = partial(step, loss)
        steps[f"{name} alone"] = partial(lambda f: torch.autograd.grad(f(*views), views), loss)
    timings = interleaved(steps, torch.device("cpu"), 0)
    print(f"{'ms':<24}{'Step':>8}{'Loss':>8}")
    for name in losses:
        whole, alone = timings[name].median / 1e3, timings[f"{name} alone"].median / 1e3
        print(f"{name:<24}{whole:>8.0f}{alone:>8.0f}")
    print(f"{'a mean for a loss':<24}{timings['network'].median / 1e3:>8.0f}")


if __name__ == "__main__":
    main()
