"""Temporal ensembling (Laine and Aila): pull each prediction towards its average over epochs."""

import math
from typing import Any

import torch
from torch import Tensor

import fuzzykernels as fk
from fuzzykernels.train.methods.base import Epoch, Forward, Method, TrainingData
from fuzzykernels.train.sampling import cycle
from fuzzykernels.train.settings import Settings

_BATCH = 100
_LABELLED_ROWS = 10
_MAX_WEIGHT = 30.0
_RAMP_SHARE = 80 / 300  # The published ramp-up takes 80 of 300 epochs.


class TemporalEnsembling(Method):
    """An epoch shows every training image once."""

    scores_lowest_loss_epoch = True

    def __init__(self, data: TrainingData, settings: Settings) -> None:
        super().__init__(data, settings)
        self.ensemble = fk.TemporalEnsemble(
            len(data.labels), data.classes, average=settings.average, backend=settings.backend
        )

    @classmethod
    def defaults(cls, settings: Settings, classes: int) -> dict[str, Any]:
        return {"epochs": 30, "learning_rate": 2e-3}

    def weights(self, epoch: Epoch) -> dict[str, float]:
        progress = min(epoch.in_phase / (_RAMP_SHARE * self.epochs), 1)
        ramp = math.exp(-5 * (1 - progress) ** 2) if epoch.in_phase else 0.0
        return {"unsupervised_weight": _MAX_WEIGHT * ramp}

    def steps(self, epoch: Epoch) -> int:
        return math.ceil((len(self.data.labelled) + len(self.data.unlabelled)) / _BATCH)

    def batches(self, epoch: Epoch) -> Tensor:
        data, seed = self.data, self.settings.seed
        everything = torch.cat([data.labelled, data.unlabelled])
        steps = self.steps(epoch)
        shuffled = cycle(everything, steps, _BATCH, epoch.in_run, seed)
        labelled = cycle(data.labelled, steps, _LABELLED_ROWS, epoch.in_run, seed)
        return torch.cat([shuffled, labelled], dim=1)

    def loss(self, forward: Forward, batch: Tensor, epoch: Epoch, step: int) -> dict[str, Tensor]:
        weight = self.weights(epoch)["unsupervised_weight"]
        logits = forward(batch).normal[:, 0]
        terms = self.ensemble(logits, batch, self.data.labels[batch], weight=weight)
        return {
            "loss": terms.total,
            "cross_entropy": terms.supervised,
            "consistency": terms.unsupervised,
        }
