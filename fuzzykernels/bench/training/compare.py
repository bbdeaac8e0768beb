"""One recipe, measured in this package's trainer and in the plain one."""

import time
from collections.abc import Callable
from contextlib import ExitStack
from typing import Any

import torch
from torch import Tensor, nn

from fuzzykernels import machine
from fuzzykernels.bench import timing
from fuzzykernels.bench.training.plain import PlainTrainer
from fuzzykernels.bench.training.recipes import RECIPES, Trainer
from fuzzykernels.machine import ieee_float32
from fuzzykernels.seeds import seeded

OURS, PLAIN = "fuzzykernels", "plain"
PARTS = ("data", "network", "loss", "optimiser")


def compare_steps(name: str, device: torch.device, quick: bool) -> dict[str, Any]:
    """Time both trainers in turn, and then split each one's step into its parts."""
    with torch.enable_grad(), seeded(device, "benchmark"), ieee_float32(device):
        ours = Trainer.of(RECIPES[name], device, quick)
        preparing = timing.burst(ours.start, 1, device)
        is_frozen = ours.epoch.phase.frozen
        plain = PlainTrainer(ours, 1 if is_frozen or quick else 5)
        trainers = {OURS: ours.train, PLAIN: plain.train}
        steps = {name: train() for name, train in trainers.items()}  # These allocate and record.
        timings = timing.interleaved(trainers, device, 0 if quick else 10, 3 if quick else 5)
        ours.stop_replaying()
        parts = {
            OURS: shares(ours.train, ours.state.network, ours.state.optimiser, device),
            PLAIN: shares(plain.train, plain.network, plain.optimiser, device),
        }
    cached = 1e6 * preparing / len(ours.images.store) if is_frozen else 0.0
    return {
        "recipe": name,
        "precision": ours.state.method.settings.precision,
        "caching_us_per_image": round(cached, 1),
        "contenders": {
            name: {
                **timing.Timing(*(each / steps[name] for each in timings[name])).stored(),
                "shares": {part: round(share, 4) for part, share in parts[name].items()},
            }
            for name in trainers
        },
    }


class _Clock:
    def __init__(self, device: torch.device) -> None:
        self.seconds = dict.fromkeys(PARTS, 0.0)
        self._device, self._part, self._since = device, "data", time.perf_counter()

    def turn_to(self, part: str) -> Callable[..., None]:
        def hook(*_: Any) -> None:
            machine.wait_for(self._device)
            now = time.perf_counter()
            self.seconds[self._part] += now - self._since
            self._part, self._since = part, now

        return hook


def shares(
    train: Callable[[], object],
    network: Any,
    optimiser: torch.optim.Optimizer,
    device: torch.device,
) -> dict[str, float]:
    """Each part's share of ``train``. ``network`` has a backbone, a hidden part and heads."""
    clock = _Clock(device)
    last_head = network.heads[-1] if isinstance(network.heads, nn.ModuleList) else network.heads

    def after_heads(module: nn.Module, inputs: Any, logits: Tensor) -> None:
        clock.turn_to("loss")()
        # Autograd takes the latest operations first, so the losses are done before any head.
        logits.register_hook(clock.turn_to("network"))

    with ExitStack() as hooks:
        for first in (network.backbone, network.hidden):  # Cached features skip the backbone.
            hooks.enter_context(first.register_forward_pre_hook(clock.turn_to("network")))
        hooks.enter_context(last_head.register_forward_hook(after_heads))
        hooks.enter_context(optimiser.register_step_pre_hook(clock.turn_to("optimiser")))
        hooks.enter_context(optimiser.register_step_post_hook(clock.turn_to("data")))
        train()
    return {part: clock.seconds[part] / sum(clock.seconds.values()) for part in PARTS}
