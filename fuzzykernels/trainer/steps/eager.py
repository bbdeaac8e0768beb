"""One training step: draw the batch, compute its loss, update the weights, add up the terms."""

from collections import Counter
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor

from fuzzykernels.features.computed import Features
from fuzzykernels.trainer.methods.base import Epoch
from fuzzykernels.trainer.network import Logits, Network
from fuzzykernels.trainer.steps.state import State


class Step:
    """The steps of one phase. No scalar is read until ``means``.

    Example::

        step = Step(state, features)
        step.start(epoch)
        for number, rows in enumerate(state.method.batches(epoch)):
            step(rows, number)
        terms = step.means()
    """

    def __init__(self, state: State, features: Features) -> None:
        self.state, self.features = state, features
        self.forward = TrainingPass(features, getattr(torch, state.method.settings.precision))
        self.rate = 0.0  # the learning rate of the latest step
        self._sums: dict[str, Tensor] = {}
        self._counts: Counter[str] = Counter()

    def start(self, epoch: Epoch) -> None:
        """Begin an epoch."""
        self.epoch, self._steps = epoch, self.state.method.steps(epoch)
        self.state.network.train()
        self._counts.clear()
        for total in self._sums.values():
            total.zero_()

    def __call__(self, rows: Tensor, number: int) -> None:
        """Train on ``rows``, the epoch's batch of that number."""
        self.rate = self.epoch.phase.rate_at(self.epoch.in_phase + number / self._steps)
        self._counts.update(self._take(rows, number))

    def means(self) -> dict[str, float]:
        """Each loss term, over the epoch's steps that had it."""
        return {name: self._sums[name].item() / count for name, count in self._counts.items()}

    def _take(self, rows: Tensor, number: int) -> list[str]:
        self.state.optimiser.param_groups[0]["lr"] = self.rate
        return self._work(rows, number)

    def _work(self, rows: Tensor, number: int) -> list[str]:
        """All that the device does. Returns the names of the terms."""
        state, method = self.state, self.state.method
        state.optimiser.zero_grad()
        terms = self._differentiate(method.draw(rows, self.epoch), number)
        state.scaler.step(state.optimiser)
        state.scaler.update()
        method.end_step(state.network, self.epoch)
        for name, value in terms.items():
            if name not in self._sums:
                self._sums[name] = torch.zeros_like(value)
            self._sums[name].add_(value.detach())
        return list(terms)

    def _differentiate(self, batch: Tensor, number: int) -> dict[str, Tensor]:
        terms = self._loss(batch, number)
        self.state.scaler.scale(terms["loss"]).backward()
        return terms

    def _loss(self, batch: Tensor, number: int) -> dict[str, Tensor]:
        return self.state.method.loss(self.forward, batch, self.epoch, number)


@dataclass(frozen=True)
class TrainingPass:
    """A method's ``Forward``, the same whether ``features`` are computed or cached."""

    features: Features
    precision: torch.dtype
    context: AbstractContextManager[Any] = field(default_factory=nullcontext)  # of every pass

    def __call__(
        self, rows: Tensor, strong: Tensor | None = None, network: Network | None = None
    ) -> Logits:
        features = self.features if network is None else self.features.of(network)
        with self.context:
            return features.network.logits(features.random(rows, self.precision, strong))

    def hidden(self, rows: Tensor, strong: Tensor | None = None) -> Tensor:
        """What the heads read."""
        with self.context:
            return self.features.network.hidden(self.features.random(rows, self.precision, strong))
