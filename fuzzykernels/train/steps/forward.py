"""The passes through the network that a method's loss may ask for."""

from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor

from fuzzykernels.train.features.computed import Features
from fuzzykernels.train.models.network import Logits, Network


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
