"""Cross-entropy on the labelled images alone: the baseline that the others must beat."""

import math
from typing import Any

from torch import Tensor

from fuzzykernels.train.config.settings import Settings
from fuzzykernels.train.methods.base import Epoch, Forward, Method

_MIN_STEPS = 100  # an epoch, so that having few labels does not also mean taking few steps


class Supervised(Method):
    """Temporal ensembling's optimiser, with no unlabelled images."""

    @classmethod
    def defaults(cls, settings: Settings, classes: int) -> dict[str, Any]:
        return {"epochs": 30, "learning_rate": 2e-3, "batch_size": 100}

    def steps(self, epoch: Epoch) -> int:
        once_each = math.ceil(len(self.data.labelled) / self.batch_size)
        return self.settings.steps or max(once_each, _MIN_STEPS)

    def batches(self, epoch: Epoch) -> Tensor:
        return self.in_turn(self.data.labelled, epoch)

    def loss(self, forward: Forward, batch: Tensor, epoch: Epoch, step: int) -> dict[str, Tensor]:
        logits = forward(batch).normal[:, 0]
        loss = self.mean_cross_entropy(logits, self.data.labels[batch], self.batch_size)
        return {"loss": loss, "cross_entropy": loss}
