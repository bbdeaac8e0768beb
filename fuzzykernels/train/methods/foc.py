"""Fuzzy Overclustering (Schmarje et al.): normal and overclustering heads, trained on triplets."""

import math
from typing import ClassVar

import torch
from torch import Tensor

import fuzzykernels as fk
from fuzzykernels.train.methods.base import Epoch, Forward, Method, Phase, TrainingData
from fuzzykernels.train.sampling import Partners, cycle, draw
from fuzzykernels.train.settings import Settings

_IMAGES = 130  # a batch, before repetition
_MAX_UNLABELLED_SHARE = 0.5
_MIN_STEPS = 20  # an epoch, so that having few labels does not also mean taking few steps
_WARM_UP = "warm-up"


class Foc(Method):
    """An epoch shows every labelled image once. The two head types take alternate steps."""

    default_epochs = 20
    normal_heads = 5
    cluster_heads = 5
    repetitions: ClassVar[int] = 3

    def __init__(self, data: TrainingData, settings: Settings) -> None:
        super().__init__(data, settings)
        self._partners = Partners(data.labels, data.labelled)
        self._everything = torch.cat([data.labelled, data.unlabelled])

    def phases(self) -> list[Phase]:
        short = math.ceil(self.epochs / 5)
        return [
            Phase(_WARM_UP, short, learning_rate=3e-3),
            Phase("heads", short, learning_rate=1e-2, frozen=True),
            Phase("main", self.epochs, learning_rate=3e-3),
        ]

    def weights(self, epoch: Epoch) -> dict[str, float]:
        supervised = float(epoch.phase.name != _WARM_UP)
        return {"supervised_weight": supervised, "unsupervised_weight": 1.0}

    def unlabelled_per_batch(self) -> int:
        """Their share of the training images, up to the cap."""
        share = len(self.data.unlabelled) / len(self._everything)
        return math.ceil(_IMAGES * min(share, _MAX_UNLABELLED_SHARE))

    def batches(self, epoch: Epoch) -> Tensor:
        """``(steps, 3, rows)``: anchors, positives and negatives, with labelled rows first."""
        data, seed = self.data, self.settings.seed
        unlabelled_count = self.unlabelled_per_batch()
        labelled_count = _IMAGES - unlabelled_count
        steps = max(math.ceil(len(data.labelled) / labelled_count), _MIN_STEPS)
        labelled = cycle(data.labelled, steps, labelled_count, epoch.in_run, seed)
        unlabelled = cycle(data.unlabelled, steps, unlabelled_count, epoch.in_run, seed)
        labelled, unlabelled = (rows.repeat(1, self.repetitions) for rows in (labelled, unlabelled))
        by_label = self._plain_triplets if epoch.phase.name == _WARM_UP else self._label_triplets
        return torch.cat([by_label(labelled), self._plain_triplets(unlabelled)], dim=2)

    def loss(self, forward: Forward, batch: Tensor, epoch: Epoch, step: int) -> dict[str, Tensor]:
        weights = self.weights(epoch)
        labels = self.data.labels[batch[0]]
        if step % 2:
            return self._cluster_loss(forward, batch, labels, **weights)
        if epoch.phase.name == _WARM_UP or self.settings.normal_on_unlabeled:
            return self._normal_loss(forward, batch[:2], labels, **weights)
        count = (_IMAGES - self.unlabelled_per_batch()) * self.repetitions
        return self._labelled_loss(forward, batch[0, :count], labels[:count])

    def _plain_triplets(self, rows: Tensor) -> Tensor:
        return torch.stack([rows, rows, draw(self._everything, like=rows)], dim=1)

    def _label_triplets(self, rows: Tensor) -> Tensor:
        same, other = self._partners.same_class(rows), self._partners.other_class(rows)
        return torch.stack([rows, same, other], dim=1)

    def _labelled_loss(self, forward: Forward, rows: Tensor, labels: Tensor) -> dict[str, Tensor]:
        # With no mutual information the second view goes unread, so it is not computed.
        anchor = forward(rows).normal
        terms = fk.classification_loss(
            anchor, anchor.detach(), labels, unsupervised_weight=0.0, backend=self.settings.backend
        )
        return {"loss": terms.total, "cross_entropy": terms.supervised}

    def _normal_loss(
        self,
        forward: Forward,
        pairs: Tensor,
        labels: Tensor,
        supervised_weight: float,
        unsupervised_weight: float,
    ) -> dict[str, Tensor]:
        anchor, positive = forward(pairs.flatten()).normal.chunk(2)
        terms = fk.classification_loss(
            anchor,
            positive,
            labels,
            supervised_weight=supervised_weight,
            unsupervised_weight=unsupervised_weight,
            backend=self.settings.backend,
        )
        return {
            "loss": terms.total,
            "cross_entropy": terms.supervised,
            "class_information": -terms.unsupervised,
        }

    def _cluster_loss(
        self,
        forward: Forward,
        triplets: Tensor,
        labels: Tensor,
        supervised_weight: float,
        unsupervised_weight: float,
    ) -> dict[str, Tensor]:
        anchor, positive, negative = forward(triplets.flatten()).cluster.chunk(3)
        terms = fk.overclustering_loss(
            anchor,
            positive,
            negative,
            supervised_weight=supervised_weight,
            unsupervised_weight=unsupervised_weight,
            mask=None if self.settings.inverse_on_unlabeled else labels >= 0,
            backend=self.settings.backend,
        )
        return {
            "loss": terms.total,
            "inverse_cross_entropy": terms.supervised,
            "cluster_information": -terms.unsupervised,
        }
