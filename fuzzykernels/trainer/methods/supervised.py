"""Cross-entropy on the labelled images alone: the baseline that the others must beat."""

import math
from typing import Any, ClassVar

from torch import Tensor

from fuzzykernels.trainer.methods.base import Epoch, Forward, Method
from fuzzykernels.trainer.settings import Setup

_MIN_STEPS = 100  # an epoch, so that having few labels does not also mean taking few steps


class Supervised(Method, name="supervised"):
    """Temporal ensembling's optimiser, with no unlabelled images."""

    settings_if_not_stored: ClassVar = {"batch_size": 100}

    @classmethod
    def defaults(cls, setup: Setup) -> dict[str, Any]:
        return {"epochs": 30, "learning_rate": 2e-3, "batch_size": 100}

    def steps(self, epoch: Epoch) -> int:
        once_each = math.ceil(len(self.data.labelled) / self.batch_size)
        return self.settings.steps or max(once_each, _MIN_STEPS)

    def batches(self, epoch: Epoch) -> Tensor:
        return self.shuffled_batches(self.data.labelled, epoch)

    def loss(self, forward: Forward, batch: Tensor, epoch: Epoch, step: int) -> dict[str, Tensor]:
        logits = forward(batch).normal[:, 0]
        loss = self.mean_cross_entropy(logits, batch, self.batch_size)
        return {"loss": loss, "cross_entropy": loss}
