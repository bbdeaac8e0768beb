"""Fuzzy Overclustering (Schmarje et al.): normal and overclustering heads, trained on triplets."""

import math
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

import fuzzykernels as fk
from fuzzykernels.train.config.settings import Settings
from fuzzykernels.train.features.neighbours import Describe
from fuzzykernels.train.methods.base import Epoch, Forward, Method, Phase, TrainingData
from fuzzykernels.train.methods.parts.triplets import Triplets

_WARM_UP = "warm-up"
_CLUSTERS_PER_CLASS = 10
_CLUSTERS_WITHOUT_CLASSES = 30


class Foc(Method):
    """An epoch shows every labelled image once. With no labels, it only clusters."""

    normal_heads = 5
    cluster_heads = 5

    @classmethod
    def defaults(cls, settings: Settings, classes: int) -> dict[str, Any]:
        is_paper = settings.preset == "paper"
        # A step on cached features is cheap, so there are more and larger ones.
        is_frozen = settings.pretrained and not settings.finetune
        per_class = 6 if is_paper else _CLUSTERS_PER_CLASS
        return {
            "epochs": 500 if is_paper else 40 if is_frozen else 20,
            "learning_rate": 1e-4 if is_paper else 3e-3,
            "clusters": min(per_class * classes, 1000) or _CLUSTERS_WITHOUT_CLASSES,
            "batch_size": 130,
            "repetitions": 3 if is_paper or is_frozen else 1,
            "neighbours": 5 if settings.pretrained and not is_paper else 0,
            "alternate": is_paper,
            # Information alone leads a backbone astray where classes blend into each other.
            "warm_up": bool(is_paper or is_frozen),
            "information_weight": 1.0 if is_paper or is_frozen else 0.1,
            "inverse_on_unlabeled": is_paper,
            "normal_on_unlabeled": is_paper,
        }

    def __init__(self, data: TrainingData, settings: Settings) -> None:
        super().__init__(data, settings)
        self.triplets = Triplets(data, settings, self.reads_unlabelled())

    def reads_unlabelled(self) -> bool:
        """Whether any loss would."""
        return True

    def phases(self) -> list[Phase]:
        is_paper, short = self.settings.preset == "paper", math.ceil(self.epochs / 5)
        main = Phase("main", self.epochs, self.learning_rate, decays=not is_paper)
        if not (self.data.classes and self.settings.warm_up):
            return [main]
        rate = self.learning_rate * (10 if is_paper else 1)
        return [
            Phase(_WARM_UP, self.epochs if is_paper else short, self.learning_rate, main.decays),
            Phase("heads", short, rate, main.decays, frozen=True),
            main,
        ]

    def weights(self, epoch: Epoch) -> dict[str, float]:
        if not self.data.classes or epoch.phase.name == _WARM_UP:
            return {"supervised_weight": 0.0, "unsupervised_weight": 1.0}
        weight = self.settings.information_weight if self.settings.mutual_information else 0
        return {"supervised_weight": 1.0, "unsupervised_weight": float(weight or 0)}

    def start_phase(self, epoch: Epoch, describe: Describe) -> None:
        # A backbone that has learnt nothing yet cannot say which images are alike.
        if self.settings.neighbours and (self.settings.pretrained or epoch.in_run):
            self.triplets.find_neighbours(describe, self._uses_labels(epoch))

    def kinds_of_step(self) -> int:
        return 2 if self.settings.alternate and self.data.classes else 1

    def fewest_rows(self) -> int:
        # On their own turn, the normal heads may read the labelled rows alone.
        return self.triplets.labelled_rows if self.kinds_of_step() == 2 else self.batch_size

    def steps(self, epoch: Epoch) -> int:
        return self.triplets.steps

    def batches(self, epoch: Epoch) -> Tensor:
        return self.triplets.anchors(epoch.in_run)

    def draw(self, rows: Tensor, epoch: Epoch) -> Tensor:
        return self.triplets.around(rows, self._uses_labels(epoch))

    def loss(self, forward: Forward, batch: Tensor, epoch: Epoch, step: int) -> dict[str, Tensor]:
        """Only the views that some term reads go through the network, all in one pass."""
        settings = self.settings
        supervised, unsupervised = self.weights(epoch).values()
        takes_turns = self.kinds_of_step() == 2
        trains_cluster = not takes_turns or step % 2 == 1
        trains_normal = self.data.classes and (not takes_turns or step % 2 == 0)
        pairs_normal = unsupervised and (settings.normal_on_unlabeled or not supervised)
        opposes = trains_cluster and supervised and settings.inverse_cross_entropy

        rows, labelled = batch.shape[1], self.share.count(self.triplets.labelled_rows)
        counts = [rows, rows, 0] if trains_cluster or pairs_normal else [labelled, 0, 0]
        if opposes:
            counts[2] = rows if settings.inverse_on_unlabeled else labelled
        logits = forward(
            torch.cat([view[:count] for view, count in zip(batch, counts, strict=True)])
        )
        labels = self.data.labels[batch[0, : counts[0]]]

        total: Any = 0
        terms = {}
        if trains_normal:
            anchor, positive, _ = logits.normal.split(counts)
            normal = fk.classification_loss(
                anchor,
                positive if pairs_normal else anchor.detach(),
                labels,
                supervised_weight=supervised,
                unsupervised_weight=unsupervised if pairs_normal else 0.0,
                **self.fused("classification_loss", anchor),
            )
            total += normal.total
            terms["cross_entropy"] = normal.supervised
            if pairs_normal:
                terms["class_information"] = -normal.unsupervised
        if trains_cluster:
            anchor, positive, negative = logits.cluster.split(counts)
            cluster = fk.overclustering_loss(
                anchor,
                positive,
                functional.pad(negative, (0, 0, 0, 0, 0, rows - counts[2])),
                unsupervised_weight=unsupervised,
                mask=torch.arange(rows, device=labels.device) < counts[2],
                **self.fused("overclustering_loss", anchor),
            )
            total += cluster.total
            terms["cluster_information"] = -cluster.unsupervised
            if opposes:
                terms["inverse_cross_entropy"] = cluster.supervised
        return {"loss": total, **terms}

    def _uses_labels(self, epoch: Epoch) -> bool:
        return bool(self.weights(epoch)["supervised_weight"])
