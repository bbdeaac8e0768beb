"""Where a step's time goes, found with torch's own hooks, the same way for every trainer."""

import time
from collections.abc import Callable
from contextlib import ExitStack
from typing import Any

import torch
from torch import Tensor, nn

from fuzzykernels import machine

PARTS = ("data", "network", "loss", "optimiser")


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
