"""Invariant Information Clustering (Ji et al.), then fine-tuning on the labels."""

from typing import Any

from torch import Tensor, nn

import fuzzykernels as fk
from fuzzykernels.trainer.methods.base import Epoch, Forward, Method, Phase
from fuzzykernels.trainer.network import Network
from fuzzykernels.trainer.settings import Setup

_INFORMATION = "information"
_HEADS = 5  # of each type
_CLUSTERS_PER_CLASS = 7
_MOST_CLUSTERS = 1000


class Iic(Method, name="iic"):
    """The clustering heads only shape the features. The labels then train a fresh head."""

    @classmethod
    def defaults(cls, setup: Setup) -> dict[str, Any]:
        return super().defaults(setup) | {"epochs": 15}

    def attach(self, network: Network) -> None:
        classes, width = self.data.classes, network.heads.in_features
        clusters = max(min(_CLUSTERS_PER_CLASS * classes, _MOST_CLUSTERS), classes)
        self.main_heads = nn.Linear(width, _HEADS * classes)
        self.overclustering_heads = nn.Linear(width, _HEADS * clusters)

    def phases(self) -> list[Phase]:
        return [Phase(_INFORMATION, self.epochs, self.learning_rate), *super().phases()]

    def batches(self, epoch: Epoch) -> Tensor:
        is_unsupervised = epoch.phase.name == _INFORMATION
        return self.shuffled_batches(
            self.data.everything if is_unsupervised else self.data.labelled, epoch
        )

    def compares_views(self) -> bool:
        return True

    def loss(self, forward: Forward, batch: Tensor, epoch: Epoch, step: int) -> dict[str, Tensor]:
        if epoch.phase.name != _INFORMATION:
            logits = forward(batch).normal[:, 0]
            loss = self.mean_cross_entropy(logits, batch, self.batch_size)
            return {"loss": loss, "cross_entropy": loss}
        hidden = forward.hidden(batch.repeat(2))
        main, overclustering = (
            self._information_loss(*heads(hidden).unflatten(1, (_HEADS, -1)).chunk(2))
            for heads in (self.main_heads, self.overclustering_heads)
        )
        return {
            "loss": main + overclustering,
            "class_information": -main,
            "overcluster_information": -overclustering,
        }

    def _information_loss(self, first: Tensor, second: Tensor) -> Tensor:
        how = self.fused("mutual_information_loss", first)
        return fk.mutual_information_loss(first, second, **how)
