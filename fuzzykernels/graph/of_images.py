"""The graph of a data set, those of a run, and the images that stand for the rest."""

from dataclasses import replace

import torch
from torch import Tensor
from torch.nn import functional

from fuzzykernels.data.image_set import UNKNOWN, ImageSet
from fuzzykernels.errors import UserError
from fuzzykernels.features.cached import CachedFeatures
from fuzzykernels.features.computed import Descriptors, Features
from fuzzykernels.features.frozen import Viewer
from fuzzykernels.features.settings import FeatureSettings
from fuzzykernels.graph.clusters import representatives
from fuzzykernels.graph.neighbours import Graph, whitened_points
from fuzzykernels.machine import ieee_float32
from fuzzykernels.seeds import seeded

_MAX_BUDGET = 5000
_POOL = 20_000  # More images are thinned at random, which keeps time and memory flat.
_DIMENSIONS = 64


def whole_graph(data: ImageSet, viewer: Viewer) -> tuple[Graph, FeatureSettings]:
    """Of every image, and the settings of its features."""
    with seeded(viewer.device, "graph"), ieee_float32(viewer.device):
        describe, settings = viewer.features(data)
        return Graph.of(describe, torch.arange(len(data.names)), viewer.device), settings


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
            is_sized = features.network.architecture.original_size
            describe = (
                Descriptors(features.images, is_sized) if is_untrained else features.in_chunks
            )
            graph = Graph.of(describe, rows, features.images.device)
        self._kept.append((identity, graph))
        return graph


def check_budget(count: int, available: int | None = None) -> None:
    """Refuse a number of images that the data, or any data, could not give."""
    if type(count) is not int or not 1 <= count <= _MAX_BUDGET:
        raise UserError(f"cannot select {count!r} images; ask for 1 to {_MAX_BUDGET:,}")
    if available is not None and count > available:
        raise UserError(f"cannot select {count:,} images: there are {available:,} to pick from")


def typical_rows(data: ImageSet, rows: Tensor, count: int, viewer: Viewer) -> Tensor:
    """``count`` of ``rows`` by their pixels alone, those that stand for the most images first."""
    check_budget(count, len(rows))
    if len(rows) == 1:
        return rows
    unlabelled = replace(data, labels=torch.full_like(data.labels, UNKNOWN))
    device, seed, progress = viewer.device, viewer.options.seed, viewer.progress
    with seeded(device, seed, "selection"), ieee_float32(device):
        pool = rows[torch.randperm(len(rows))[:_POOL]]
        progress.note(f"Selecting {count:,} of {len(pool):,} images")
        describe, _ = viewer.features(unlabelled, len(data.names) <= _POOL)
        points = whitened_points(
            lambda some: progress.track(describe(some), "Describing", len(some), len), pool
        )
    return pool[representatives(functional.normalize(points[:, :_DIMENSIONS]), count, seed)]
