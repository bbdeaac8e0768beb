"""What the methods share that add a weighted term on unlabelled images to cross-entropy."""

import math
from abc import abstractmethod
from dataclasses import dataclass
from typing import Any, ClassVar

import torch
from torch import Tensor

import fuzzykernels as fk
from fuzzykernels.options import option
from fuzzykernels.seeds import derive
from fuzzykernels.trainer.methods.base import Epoch, Method, TrainingData
from fuzzykernels.trainer.methods.sampling import cycle
from fuzzykernels.trainer.settings import Settings, Setup


@dataclass(frozen=True, kw_only=True)
class ConsistencySettings(Settings):
    unsupervised_weight: float = option(
        float, "weight of the unsupervised term, once it has ramped up", limits=(0, 10**6)
    )


class SemiSupervised(Method):
    """A batch is half labelled images, then half unlabelled ones. Each kind takes turns."""

    settings_type = ConsistencySettings
    settings: ConsistencySettings
    default_weight: ClassVar[float]

    def __init__(self, data: TrainingData, settings: Settings) -> None:
        super().__init__(data, settings)
        self.labelled_rows = math.ceil(self.batch_size / 2)
        self.unlabelled_rows = self.batch_size - self.labelled_rows
        self.own_labelled = self.shard.count(self.labelled_rows)

    @classmethod
    def defaults(cls, setup: Setup) -> dict[str, Any]:
        return super().defaults(setup) | {"unsupervised_weight": cls.default_weight}

    @abstractmethod
    def ramp(self, progress: float) -> float:
        """The share of the unsupervised weight that applies, so far (0 to 1) into the run."""

    def weights(self, epoch: Epoch) -> dict[str, float]:
        ramp = self.ramp(epoch.in_phase / self.epochs)
        return {"unsupervised_weight": self.settings.unsupervised_weight * ramp}

    def batches(self, epoch: Epoch) -> Tensor:
        data, seed, steps = self.data, self.settings.seed, self.steps(epoch)
        pool = data.unlabelled if len(data.unlabelled) else data.labelled
        labelled = cycle(data.labelled, steps, self.labelled_rows, epoch.in_run, seed)
        # With one seed, a pool of the labelled images would repeat the first half of each batch.
        unlabelled = cycle(pool, steps, self.unlabelled_rows, epoch.in_run, derive(seed, "pool"))
        return torch.cat([labelled, unlabelled], dim=1)

    def consistency(self, student: Tensor, teacher: Tensor, **options: Any) -> Tensor:
        """``consistency_loss`` over the rows of all processes."""
        how = self.fused("consistency_loss", student)
        return fk.consistency_loss(student, teacher, **options, **how)

    def cross_entropy(self, logits: Tensor, batch: Tensor) -> Tensor:
        """The mean over the batch's labelled half."""
        rows = batch[: self.own_labelled]
        return self.mean_cross_entropy(logits[: len(rows)], rows, self.labelled_rows)


def ramp_up(progress: float) -> float:
    """Laine and Aila's Gaussian ramp, ``exp(-5 (1 - t)²)``: near 0 at t = 0, and 1 from t = 1."""
    return math.exp(-5 * (1 - min(progress, 1)) ** 2)


def published_ramp(progress: float) -> float:
    """``ramp_up`` over the first 80 of 300 epochs, so far (0 to 1) into a run of any length."""
    return ramp_up(progress * 300 / 80)
