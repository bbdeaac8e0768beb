"""Temporal ensembling (Laine and Aila): pull each prediction towards its average over epochs."""

import math
from dataclasses import dataclass
from functools import cache
from typing import Any, ClassVar

import torch
from torch import Tensor
from torch.nn import functional

import fuzzykernels as fk
from fuzzykernels.data.image_set import UNKNOWN
from fuzzykernels.options import option
from fuzzykernels.trainer.methods.base import Epoch, Forward, GraphFn, Method, Phase, TrainingData
from fuzzykernels.trainer.methods.graph_targets import (
    PropagationSettings,
    Smoother,
    Teacher,
    aligned,
    describe,
)
from fuzzykernels.trainer.methods.sampling import cycle, evened
from fuzzykernels.trainer.methods.semi_supervised import ConsistencySettings, ramp_up
from fuzzykernels.trainer.settings import PaperPreset, Setup

_LABELLED_SHARE = 0.3  # extra rows of a batch, so that no step goes without a label
_RAMP_EPOCHS, _OF_EPOCHS = 80, 300  # as published
_IMAGES_SHOWN = 1_500_000  # in a run on thumbnails, on a CPU
_NEARLY_EVEN = 2.0  # the factor by which the graph may misjudge an even class


@dataclass(frozen=True, kw_only=True)
class EnsemblingSettings(ConsistencySettings, PropagationSettings):
    smoothing: float = option(
        float,
        "how far the ensemble's targets spread over the graph each epoch; they are then sharpened",
        limits=(0, 0.99),
    )
    align: str = option(
        str,
        "class shares that the targets are rescaled to each epoch; graph is as the graph estimates",
        choices=("none", "labels", "uniform", "graph"),
    )
    average: str = option(
        str, "what the ensemble averages", "probabilities", choices=("probabilities", "logits")
    )


class TemporalEnsembling(Method, name="temporal-ensembling"):
    """An epoch shows every training image once."""

    settings_type = EnsemblingSettings
    settings: EnsemblingSettings
    settings_if_not_stored: ClassVar = {
        "batch_size": 100,
        "align": "none",
        "unsupervised_weight": 30.0,
        "propagation_weight": 0.0,
        "smoothing": 0.0,
    }
    paper = PaperPreset("study-cnn", "none")
    scores_lowest_loss_epoch = True

    def __init__(self, data: TrainingData, settings: EnsemblingSettings) -> None:
        super().__init__(data, settings)
        self.ensemble = fk.TemporalEnsemble(
            len(data.labels), data.classes, average=settings.average, group=self.shard.loss_group
        )
        self.teacher = Teacher(data) if settings.propagation_weight else None
        self.learns_graph_targets = self.teacher is not None
        self.smoother = Smoother(data) if settings.smoothing else None
        self._rows = torch.cat([data.labelled, data.unlabelled])
        is_even = settings.align in ("uniform", "graph")
        self._labelled = evened(data.labelled, data.labels) if is_even else data.labelled
        self._is_paper = settings.preset == "paper"
        self._weight = settings.unsupervised_weight
        self._ramp_epochs = self.epochs * _RAMP_EPOCHS / _OF_EPOCHS
        if self._is_paper:
            self._weight *= len(data.labelled) / len(self._rows)
            # The study ramps for 80 epochs in runs of 100 to 500.
            self._ramp_epochs = min(_RAMP_EPOCHS, 0.8 * self.epochs)

    @classmethod
    def defaults(cls, setup: Setup) -> dict[str, Any]:
        values = {
            "epochs": _OF_EPOCHS if setup.is_paper else 30,
            "learning_rate": 2e-3,
            "batch_size": 100,
            "propagation_weight": 0.0,
            "smoothing": 0.0,
        }
        if setup.has_good_features:
            values |= {"epochs": 12, "propagation_weight": 1.0}
        if setup.is_paper or setup.pretrained or not setup.thumbnails:
            return values | {"align": "none", "unsupervised_weight": 30.0}
        # Descriptors see enough of thumbnails to teach, and held to the classes' shares, the
        # targets can take a higher weight.
        epochs = 60 if setup.on_gpu else min(max(round(_IMAGES_SHOWN / setup.images), 15), 60)
        values |= {"propagation_weight": 1.0, "smoothing": 0.5}
        return values | {"epochs": epochs, "align": "graph", "unsupervised_weight": 100.0}

    def phases(self) -> list[Phase]:
        return [Phase("main", self.epochs, self.learning_rate, decays=not self._is_paper)]

    def weights(self, epoch: Epoch) -> dict[str, float]:
        ramp = ramp_up(epoch.in_phase / self._ramp_epochs) if epoch.in_phase else 0.0
        return {"unsupervised_weight": self._weight * ramp}

    def start_phase(self, epoch: Epoch, graph_of: GraphFn) -> None:
        graph_of = cache(graph_of)
        if self.teacher is not None:
            self.teacher.learn(graph_of())
        if self.smoother is not None:
            self.smoother.learn(graph_of())

    def steps(self, epoch: Epoch) -> int:
        return self.settings.steps or math.ceil(len(self._rows) / self.batch_size)

    def batches(self, epoch: Epoch) -> Tensor:
        self._targets_before = self.ensemble.targets()
        steps, seed = self.steps(epoch), self.settings.seed
        extra = 0 if self._is_paper else math.ceil(_LABELLED_SHARE * self.batch_size)
        shuffled = cycle(self._rows, steps, self.batch_size, epoch.in_run, seed)
        labelled = cycle(self._labelled, steps, extra, epoch.in_run, seed)
        return torch.cat([shuffled, labelled], dim=1)

    def loss(self, forward: Forward, batch: Tensor, epoch: Epoch, step: int) -> dict[str, Tensor]:
        logits = forward(batch).normal[:, 0]
        self.ensemble.backend = self.fused("TemporalEnsemble", logits)["backend"]
        labels = self.data.labels[batch] if self.soft is None else torch.full_like(batch, UNKNOWN)
        terms = self.ensemble(logits, batch, labels, weight=self.weight(epoch))
        total = terms.total
        found = {"cross_entropy": terms.supervised, "consistency": terms.unsupervised}
        if self.soft is not None:
            found["cross_entropy"] = self.soft_cross_entropy(logits, self.data.known(batch))
            total = total + found["cross_entropy"]
        if self.teacher is None:
            return {"loss": total, **found}
        taught = self.soft_cross_entropy(logits, self.teacher.targets[batch])
        total = total + self.settings.propagation_weight * taught
        return {"loss": total, **found, "propagated_cross_entropy": taught}

    def end_epoch(self, epoch: Epoch) -> dict[str, float]:
        """The figures describe the targets as the epoch left them, before any changes."""
        seen = self.ensemble.counts > 0
        current = self.ensemble.targets()[seen]
        new, settings = current, self.settings
        if self.smoother is not None:
            whole = self.ensemble.targets().where(seen[:, None], 0)
            new = self.smoother.sharpened(whole, settings.smoothing)[seen]
        if settings.align != "none":
            new = aligned(new, self._prior())
        if new is not current:
            self.ensemble.averages[seen] = new.log() if settings.average == "logits" else new
        if self.teacher is not None and self.smoother is not None and epoch.in_phase:
            # The network soon sees more than the graph did, and then corrects its teacher.
            self.teacher.targets[seen] = self.teacher.targets[seen].lerp(new, 0.5)
        return describe(current, self._targets_before[seen])

    def _prior(self) -> Tensor:
        counts = self.data.labels[self.data.labelled].bincount(minlength=self.data.classes)
        even = (counts > 0) / counts.count_nonzero()
        if self.settings.align == "labels":
            return counts / counts.sum()
        if self.settings.align == "uniform":
            return even
        beliefs = self.ensemble.targets() if self.teacher is None else self.teacher.targets
        shares = functional.normalize(beliefs[self._rows].sum(0), p=1, dim=0)
        is_even = (shares / even)[counts > 0].log().abs().max() < math.log(_NEARLY_EVEN)
        return even if is_even else shares
