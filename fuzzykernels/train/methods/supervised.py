"""Cross-entropy on the labelled images alone: the baseline that the others must beat."""

import math
from typing import Any

from torch import Tensor
from torch.nn import functional

from fuzzykernels.train.methods.base import Epoch, Forward, Method
from fuzzykernels.train.sampling import cycle
from fuzzykernels.train.settings import Settings

_BATCH = 100
_MIN_STEPS = 100  # an epoch, so that having few labels does not also mean taking few steps


class Supervised(Method):
    """Temporal ensembling's optimiser, with no unlabelled images."""

    @classmethod
    def defaults(cls, settings: Settings, classes: int) -> dict[str, Any]:
        return {"epochs": 30, "learning_rate": 2e-3}

    def weights(self, epoch: Epoch) -> dict[str, float]:
        return {}

    def steps(self, epoch: Epoch) -> int:
        return max(math.ceil(len(self.data.labelled) / _BATCH), _MIN_STEPS)

    def batches(self, epoch: Epoch) -> Tensor:
        steps = self.steps(epoch)
        return cycle(self.data.labelled, steps, _BATCH, epoch.in_run, self.settings.seed)

    def loss(self, forward: Forward, batch: Tensor, epoch: Epoch, step: int) -> dict[str, Tensor]:
        loss = functional.cross_entropy(forward(batch).normal[:, 0], self.data.labels[batch])
        return {"loss": loss, "cross_entropy": loss}
