"""The neighbour graphs of a run, each made once for as long as its features stand."""

import torch
from torch import Tensor

from fuzzykernels.train.features.cached import CachedFeatures
from fuzzykernels.train.features.computed import Features
from fuzzykernels.train.features.descriptors import Descriptors
from fuzzykernels.train.graph.neighbours import Graph
from fuzzykernels.train.seeds import seeded


class Graphs:
    """Shared by a run's method, its baselines and its folds, since a graph reads no label."""

    def __init__(self) -> None:
        self._kept: list[tuple[object, Graph]] = []

    def of(self, features: Features, rows: Tensor, is_untrained: bool = False) -> Graph:
        """A network that ``is_untrained`` cannot say which images are alike; descriptors can."""
        identity = features.identity if isinstance(features, CachedFeatures) else object()
        identity = features.images if is_untrained else identity
        self._kept = [each for each in self._kept if each[0] is identity]
        for _, graph in self._kept:
            if torch.equal(graph.rows, rows.sort().values.cpu()):
                return graph
        with seeded(features.images.device, "graph"):
            describe = Descriptors(features.images) if is_untrained else features.in_chunks
            graph = Graph.of(describe, rows, features.images.device)
        self._kept.append((identity, graph))
        return graph
