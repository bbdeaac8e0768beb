"""What a trained network says of images whose labels it has not read."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

import torch
from torch import Tensor, nn

from fuzzykernels.data.image_set import UNKNOWN, ImageSet, Split
from fuzzykernels.features.backbones import is_timm
from fuzzykernels.features.cached import CachedFeatures
from fuzzykernels.features.computed import Features
from fuzzykernels.graph.neighbours import Graph
from fuzzykernels.graph.of_images import Graphs
from fuzzykernels.graph.propagation import baselines
from fuzzykernels.progress import Progress
from fuzzykernels.trainer import assemble
from fuzzykernels.trainer.prediction import (
    ChosenHeads,
    Prediction,
    best_head,
    choose,
    choose_cluster_head,
    predict,
)
from fuzzykernels.trainer.steps.state import State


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
    module: nn.Module | None = None  # the caller's own backbone
    _baselines: tuple[Graph, dict[str, Tensor]] | None = field(default=None, init=False)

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
        return best_head(self.data.truth[val], predicted)

    @cached_property
    def prediction(self) -> Prediction:
        """For every image."""
        return predict_all(self.features, self._normal_head, self.progress)

    @cached_property
    def heads(self) -> ChosenHeads:
        """With no temperature yet."""
        cluster = choose_cluster_head(
            self.prediction.cluster, self.data, self.state.method.clusters
        )
        return ChosenHeads(self._normal_head, *cluster)

    @cached_property
    def _first_features(self) -> Features:
        settings, images = self.state.method.settings, self.features.images
        if self.is_cheap or settings.starts_untrained:
            return self.features
        first = assemble.initial_state(self.data, settings, images.device, self.module).network
        keep = settings.pretrained and is_timm(settings.backbone)
        return CachedFeatures(Features(first, images), settings, self.progress, keep)

    def baselines(self, scored: Tensor) -> tuple[Graph, dict[str, Tensor]]:
        """On the graph of the images that trained and the ``scored`` ones, as it was at first."""
        method, device = self.state.method, self.features.images.device
        rows = torch.cat([method.data.everything, scored.to(device)]).unique()
        graph = self.graphs.of(self._first_features, rows, method.settings.starts_untrained)
        if self._baselines is None or self._baselines[0] is not graph:
            known = method.data.known(rows).cpu()
            self._baselines = graph, baselines(graph, known, method.learns_graph_targets)
        return self._baselines

    def held_out(self, rows: Tensor) -> HeldOut:
        """For images that did not train with their labels."""
        heads, by_clusters = self.heads, torch.full_like(rows, UNKNOWN)
        if heads.cluster_classes is not None:
            assigned = self.prediction.cluster.output[rows, heads.cluster]
            by_clusters = torch.tensor(heads.cluster_classes)[assigned]
        simple = {}
        if self.is_cheap or self.state.method.learns_graph_targets:
            graph, found = self.baselines(rows)
            nodes = graph.nodes(rows)
            simple = {name: each[nodes].argmax(1) for name, each in found.items()}
        return HeldOut(rows, self.prediction.logits[rows], by_clusters, simple)
