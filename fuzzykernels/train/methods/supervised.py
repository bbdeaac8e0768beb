"""Cross-entropy on the labelled images alone: the baseline that the others must beat."""

import math

from torch import Tensor
from torch.nn import functional

from fuzzykernels.train.methods.base import Epoch, Forward, Method, Phase
from fuzzykernels.train.sampling import cycle

_BATCH = 100
_MIN_STEPS = 100  # an epoch, so that having few labels does not also mean taking few steps


class Supervised(Method):
    """Temporal ensembling's optimiser, with no unlabelled images."""

    default_epochs = 30

    def phases(self) -> list[Phase]:
        return [Phase("main", self.epochs, learning_rate=2e-3)]

    def weights(self, epoch: Epoch) -> dict[str, float]:
        return {}

    def batches(self, epoch: Epoch) -> Tensor:
        steps = max(math.ceil(len(self.data.labelled) / _BATCH), _MIN_STEPS)
        return cycle(self.data.labelled, steps, _BATCH, epoch.in_run, self.settings.seed)

    def loss(self, forward: Forward, batch: Tensor, epoch: Epoch, step: int) -> dict[str, Tensor]:
        loss = functional.cross_entropy(forward(batch).normal[:, 0], self.data.labels[batch])
        return {"loss": loss, "cross_entropy": loss}
