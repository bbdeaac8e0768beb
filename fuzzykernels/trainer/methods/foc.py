"""Fuzzy Overclustering (Schmarje et al.): normal and overclustering heads, trained on triplets."""

import math
from dataclasses import dataclass
from functools import cache
from typing import Any, ClassVar

import torch
from torch import Tensor
from torch.nn import functional

import fuzzykernels as fk
from fuzzykernels.graph.clusters import overclusters
from fuzzykernels.graph.propagation import one_hot
from fuzzykernels.options import option
from fuzzykernels.seeds import derive
from fuzzykernels.trainer.methods.base import Epoch, Forward, GraphFn, Method, Phase, TrainingData
from fuzzykernels.trainer.methods.graph_targets import PropagationSettings, Teacher
from fuzzykernels.trainer.methods.triplets import Triplets
from fuzzykernels.trainer.network import Logits
from fuzzykernels.trainer.settings import PaperPreset, Setup

_WARM_UP = "warm-up"
_CLUSTERS_PER_CLASS, _FEWEST_PER_CLASS, _REVIEWABLE = 10, 4, 100
_CLUSTERS_WITHOUT_CLASSES = 30
_FEW_LABELS = 100  # a class


@dataclass(frozen=True, kw_only=True)
class FocSettings(PropagationSettings):
    clusters: int = option(int, "outputs of each overclustering head", limits=(2, 4096))
    repetitions: int = option(int, "triplets of each image in a batch", limits=(1, 16))
    max_unlabeled: float = option(
        float,
        "largest share of unlabelled images in a batch; 0.8 from scratch with few labels",
        0.5,
        limits=(0, 0.99),
    )
    neighbours: int = option(
        int,
        "draw an image's second view from this many similar images; 0 is the paper's way",
        limits=(0, 100),
    )
    spectral_weight: float = option(
        float, "weight that holds the clusters to those found on that graph", limits=(0, 1000)
    )
    alternate: bool = option(bool, "train the two types of head on alternate steps, not together")
    warm_up: bool = option(bool, "start with no labels")
    mutual_information: bool = option(bool, "use mutual information after the warm-up", True)
    information_weight: float = option(float, "its weight then, the paper's λu", limits=(0, 1000))
    inverse_cross_entropy: bool = option(bool, "use inverse cross-entropy", True)
    separation_weight: float = option(
        float, "its weight between all images of different predicted classes", limits=(0, 1000)
    )
    inverse_on_unlabeled: bool = option(
        bool, "apply inverse cross-entropy to unlabelled triplets too"
    )
    normal_on_unlabeled: bool = option(bool, "train the normal heads on mutual information too")


class Foc(Method, name="foc"):
    """An epoch shows every labelled image once. With no labels, it only clusters."""

    settings_type = FocSettings
    settings: FocSettings
    paper = PaperPreset(
        "resnetv2_50.a1h_in1k", "foc-paper", "iic-resnet34", 96, dropout=0.5, finetunes=True
    )
    settings_if_not_stored: ClassVar = {
        "propagation_weight": 0.0,
        "spectral_weight": 0.0,
        "separation_weight": 0.0,
    }
    needs_labels = False
    normal_heads = 5
    cluster_heads = 5
    spectral: Tensor  # (images, heads): the clusters that were found on the graph

    @classmethod
    def defaults(cls, setup: Setup) -> dict[str, Any]:
        is_paper = setup.is_paper
        has_graph, is_frozen = setup.has_good_features, setup.pretrained and not setup.finetune
        clusters = (6 if is_paper else _CLUSTERS_PER_CLASS) * setup.classes
        if not is_paper:  # Somebody has to look through them all.
            clusters = min(clusters, max(_REVIEWABLE, _FEWEST_PER_CLASS * setup.classes))
        values: dict[str, Any] = {
            "epochs": 500 if is_paper else 12 if is_frozen else 20,
            "learning_rate": 1e-4 if is_paper else 3e-3,
            "clusters": min(clusters, 1000) or _CLUSTERS_WITHOUT_CLASSES,
            "batch_size": 130,
            "repetitions": 3 if is_paper else 1,
            "neighbours": 5 if has_graph else 0,
            "propagation_weight": 1.0 if has_graph else 0.0,
            "spectral_weight": 1.0 if has_graph else 0.0,
            "alternate": is_paper,
            "warm_up": is_paper,
            "separation_weight": 0.0,
            "information_weight": 1.0 if is_paper or is_frozen else 0.1,
            "inverse_on_unlabeled": is_paper,
            "normal_on_unlabeled": is_paper,
        }
        if is_paper or setup.pretrained:
            return values
        # The heads share a hidden layer, or what the clusters learn would not reach the classes.
        values |= {"hidden_width": 128, "separation_weight": 0.6}
        if setup.labels > _FEW_LABELS * setup.classes or 2 * setup.labels > setup.images:
            return values  # Where labels suffice, information only leads the classes astray.
        # A joint of so many clusters needs a large batch, and time to settle.
        values |= {"epochs": min(max(setup.images // 100, 20), 100), "batch_size": 256}
        if setup.thumbnails:  # Clusters ignore what views differ by, and an outline may be a class.
            values["augmentation"] = "subtle"
        return values | {
            "max_unlabeled": 0.8,
            "information_weight": 1.0,
            "normal_on_unlabeled": True,
        }

    def __init__(self, data: TrainingData, settings: FocSettings) -> None:
        super().__init__(data, settings)
        self.clusters, cap = settings.clusters, settings.max_unlabeled * self.reads_unlabelled()
        self.triplets = Triplets(data, settings, settings.repetitions, settings.neighbours, cap)
        self.teacher = Teacher(data) if settings.propagation_weight and data.classes else None
        self.learns_graph_targets = self.teacher is not None
        if settings.spectral_weight:
            self.register_buffer(
                "spectral", data.labels.new_zeros(len(data.labels), self.cluster_heads)
            )

    def reads_unlabelled(self) -> bool:
        """Whether any loss reads unlabelled images."""
        return True

    def compares_views(self) -> bool:
        return self.reads_unlabelled() and not self.settings.neighbours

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
        return {"supervised_weight": 1.0, "unsupervised_weight": float(weight)}

    def start_phase(self, epoch: Epoch, graph_of: GraphFn) -> None:
        settings, graph_of, belief = self.settings, cache(graph_of), None
        # A backbone that has learnt nothing yet cannot say which images are alike.
        if settings.neighbours and (settings.pretrained or epoch.in_run):
            self.triplets.find_neighbours(graph_of(), self._uses_labels(epoch))
        if self.teacher is not None and self._uses_labels(epoch):
            belief = self.teacher.learn(graph_of())
        if settings.spectral_weight:
            seeds = [derive(settings.seed, head) for head in range(self.cluster_heads)]
            found = overclusters(graph_of(), belief, self.clusters, seeds)
            self.spectral[graph_of().rows] = found.to(self.spectral.device)

    def kinds_of_step(self) -> int:
        return 2 if self.settings.alternate and self.data.classes else 1

    def fewest_rows(self) -> int:
        # On their own turn, the normal heads may read the labelled rows alone.
        return self.triplets.labelled_rows if self.kinds_of_step() == 2 else self.batch_size

    def rows_per_step(self) -> int:
        return 2 * self.batch_size * self.settings.repetitions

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
        teacher = self.teacher if supervised else None
        opposes = trains_cluster and supervised and settings.inverse_cross_entropy

        rows, labelled = batch.shape[1], self.shard.count(self.triplets.labelled_rows)
        counts = [rows, rows, 0] if trains_cluster or pairs_normal else [labelled, 0, 0]
        counts[0] = counts[0] if teacher is None else rows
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
                supervised_weight=supervised if self.soft is None else 0.0,
                unsupervised_weight=unsupervised if pairs_normal else 0.0,
                **self.fused("classification_loss", anchor),
            )
            total += normal.total
            terms["cross_entropy"] = normal.supervised
            if self.soft is not None and supervised:
                known = self.data.known(batch[0, : counts[0]])
                terms["cross_entropy"] = self.soft_cross_entropy(anchor, known)
                total += supervised * terms["cross_entropy"]
            if teacher is not None:
                taught = self.soft_cross_entropy(anchor, teacher.targets[batch[0]])
                total += settings.propagation_weight * taught
                terms["propagated_cross_entropy"] = taught
            if pairs_normal:
                terms["class_information"] = -normal.unsupervised
        if trains_cluster:
            anchor, positive, negative = logits.cluster.split(counts)
            opposed = torch.arange(rows, device=labels.device) < counts[2]
            if self.soft is not None:  # A fuzzy image is of no one class, and may join its like.
                is_fuzzy = (self.data.labels[batch] >= 0) & ~self.data.is_sure(batch)
                opposed &= ~(is_fuzzy[0] | is_fuzzy[2])
            cluster = fk.overclustering_loss(
                anchor,
                positive,
                functional.pad(negative, (0, 0, 0, 0, 0, rows - counts[2])),
                unsupervised_weight=unsupervised,
                mask=opposed,
                **self.fused("overclustering_loss", anchor),
            )
            total += cluster.total
            terms["cluster_information"] = -cluster.unsupervised
            if opposes:
                terms["inverse_cross_entropy"] = cluster.supervised
            if opposes and settings.separation_weight:
                terms["separation"] = self._separation(logits, 2 * rows)
                total += settings.separation_weight * terms["separation"]
            if settings.spectral_weight:
                each = functional.cross_entropy(
                    anchor.mT, self.spectral[batch[0]], reduction="none"
                )
                whole = self.batch_size * settings.repetitions
                terms["spectral_cross_entropy"] = self.shard.mean(each.mean(1), whole)
                total += settings.spectral_weight * terms["spectral_cross_entropy"]
        return {"loss": total, **terms}

    def _separation(self, logits: Logits, rows: int) -> Tensor:
        """Inverse cross-entropy of the first ``rows`` against the mean image of other classes.

        A single negative seldom lies in the anchor's cluster. Without this, mutual information
        draws clusters across the line between classes that blend into each other.
        """
        cluster = logits.cluster[:rows]
        with torch.no_grad():
            classes = one_hot(logits.normal[:rows].softmax(-1).sum(1).argmax(1), self.data.classes)
            by_class = self.shard.total(classes.T @ cluster.softmax(-1).flatten(1))
            others = ((1 - classes) @ by_class).view_as(cluster).add_(1e-6).log_()
        how = self.fused("inverse_cross_entropy", cluster)
        # At chance, the loss is one over the number of clusters.
        return self.clusters * fk.inverse_cross_entropy(cluster, others, **how)

    def _uses_labels(self, epoch: Epoch) -> bool:
        return bool(self.weights(epoch)["supervised_weight"])


@dataclass(frozen=True, kw_only=True)
class FocLightSettings(FocSettings):
    """Declared again as constants, these have no flag."""

    neighbours: int = 0
    propagation_weight: float = 0.0
    spectral_weight: float = 0.0
    separation_weight: float = 0.0
    warm_up: bool = False
    mutual_information: bool = False
    information_weight: float = 0.0
    inverse_cross_entropy: bool = True
    normal_on_unlabeled: bool = False


class FocLight(Foc, name="foc-light"):
    """Cross-entropy trains the normal heads, and inverse cross-entropy the overclustering ones."""

    settings_type = FocLightSettings
    settings_if_not_stored: ClassVar = {}
    needs_labels = True

    @classmethod
    def defaults(cls, setup: Setup) -> dict[str, Any]:
        usual = super().defaults(setup._replace(labels=setup.images))  # as it reads no other image
        own = {name: value for name, value in usual.items() if cls.reads(name)}
        is_cheap = setup.has_good_features and not setup.finetune
        return own | {"repetitions": 1} | ({"epochs": 40} if is_cheap else {})

    def reads_unlabelled(self) -> bool:
        return self.settings.inverse_on_unlabeled
