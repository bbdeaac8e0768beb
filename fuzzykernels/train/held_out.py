"""What a trained network says of images whose labels it has not read."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

import torch
from torch import Tensor

from fuzzykernels.data.image_set import UNKNOWN, ImageSet, Split
from fuzzykernels.train.features.computed import Features
from fuzzykernels.train.features.graphs import Graphs
from fuzzykernels.train.graph.neighbours import Graph
from fuzzykernels.train.metrics import scores
from fuzzykernels.train.metrics.baselines import Baselines
from fuzzykernels.train.metrics.scores import ChosenHeads
from fuzzykernels.train.models.prediction import Prediction, choose, predict
from fuzzykernels.train.progress import Progress
from fuzzykernels.train.steps.state import State


class HeldOut(NamedTuple):
    """Each tensor has an entry for each of ``rows``."""

    rows: Tensor
    logits: Tensor  # not yet calibrated
    by_clusters: Tensor  # the class of each one's cluster among the training labels, or UNKNOWN
    baselines: dict[str, Tensor]  # the classes that the simplest methods give

    @classmethod
    def joined(cls, parts: list["HeldOut"]) -> "HeldOut":
        """Several folds as one."""
        rows, logits, by_clusters = (torch.cat([part[at] for part in parts]) for at in range(3))  # type: ignore[misc]
        names = parts[0].baselines
        baselines = {name: torch.cat([part.baselines[name] for part in parts]) for name in names}
        return cls(rows, logits, by_clusters, baselines)


def predict_all(
    features: Features, head: int | None, progress: Progress, keeps_embeddings: bool = False
) -> Prediction:
    """What the normal ``head`` and every cluster head say of every image."""
    count = len(features.images.store)
    progress.note(f"Predicting {count:,} images")
    chunks = progress.track(features.in_chunks(torch.arange(count)), "Predicting", count, len)
    return predict(features.network, chunks, head, keeps_embeddings)


@dataclass
class Trained:
    """A network at the end of its run. Heads are chosen on training and validation labels alone."""

    state: State
    features: Features
    graphs: Graphs
    data: ImageSet
    progress: Progress
    _baselines: tuple[Graph, Baselines] | None = field(default=None, init=False)

    @property
    def is_cheap(self) -> bool:
        """Whether the backbone was frozen throughout, so that its features can serve again."""
        settings = self.state.method.settings
        return settings.pretrained and not settings.finetune

    @cached_property
    def _normal_head(self) -> int | None:
        val, network = self.data.scorable_rows(Split.VAL), self.state.network
        if network.architecture.normal_heads <= 1 or not len(val):
            return 0 if self.data.classes else None
        predicted = choose(network, self.features.in_chunks(val)).normal.output
        return scores.best_head(self.data.truth[val], predicted)

    @cached_property
    def prediction(self) -> Prediction:
        """For every image."""
        return predict_all(self.features, self._normal_head, self.progress)

    @cached_property
    def heads(self) -> ChosenHeads:
        """With no temperature yet."""
        cluster = scores.choose_cluster_head(
            self.prediction.cluster, self.data, self.state.method.clusters
        )
        return ChosenHeads(self._normal_head, *cluster)

    def baselines(self, scored: Tensor) -> tuple[Graph, Baselines]:
        """On the graph of the images that trained and the ``scored`` ones."""
        training, device = self.state.method.data, self.features.images.device
        rows = torch.cat([training.everything, scored.to(device)]).unique()
        graph = self.graphs.of(self.features, rows)
        if self._baselines is None or self._baselines[0] is not graph:
            known = training.known(rows).cpu()
            self._baselines = graph, Baselines.of(self.features.in_chunks, graph, known)
        return self._baselines

    def held_out(self, rows: Tensor) -> HeldOut:
        """For images that did not train with their labels."""
        heads, by_clusters = self.heads, torch.full_like(rows, UNKNOWN)
        if heads.cluster_classes is not None:
            assigned = self.prediction.cluster.output[rows, heads.cluster]
            by_clusters = torch.tensor(heads.cluster_classes)[assigned]
        simple = {}
        if self.is_cheap:
            graph, baselines = self.baselines(rows)
            nodes = graph.nodes(rows)
            simple = {name: each[nodes].argmax(1) for name, each in baselines._asdict().items()}
        return HeldOut(rows, self.prediction.logits[rows], by_clusters, simple)
