"""The images most worth a label: the one nearest the middle of each cluster of the data."""

from dataclasses import replace

import torch
from sklearn.cluster import KMeans
from torch import Tensor
from torch.nn import functional

from fuzzykernels import machine
from fuzzykernels.data.image_set import UNKNOWN, ImageSet, Source
from fuzzykernels.errors import UserError
from fuzzykernels.train.config.request import Request
from fuzzykernels.train.features.frozen import describer
from fuzzykernels.train.graph.points import whitened_points
from fuzzykernels.train.metrics.kmeans_baseline import fit_clusters
from fuzzykernels.train.precision import ieee_float32
from fuzzykernels.train.progress import Progress
from fuzzykernels.train.seeds import seeded

_MAX_BUDGET = 5000
_POOL = 20_000  # More images are thinned at random, which keeps time and memory flat.
_DIMENSIONS = 64


def check_budget(count: int, available: int | None = None) -> None:
    """Refuse a number of images that the data, or any data, could not give."""
    if type(count) is not int or not 1 <= count <= _MAX_BUDGET:
        raise UserError(f"cannot select {count!r} images; ask for 1 to {_MAX_BUDGET:,}")
    if available is not None and count > available:
        raise UserError(f"cannot select {count:,} images: there are {available:,} to pick from")


def typical_rows(
    data: ImageSet, rows: Tensor, count: int, request: Request, source: Source, progress: Progress
) -> Tensor:
    """``count`` of ``rows`` by their pixels alone, those that stand for the most images first."""
    check_budget(count, len(rows))
    if len(rows) == 1:
        return rows
    unlabelled = replace(data, labels=torch.full_like(data.labels, UNKNOWN))
    device = machine.choose_device(request.device)
    with seeded(device, request.seed, "selection"), ieee_float32(device):
        pool = rows[torch.randperm(len(rows))[:_POOL]]
        progress.note(f"Selecting {count:,} of {len(pool):,} images")
        describe, _ = describer(unlabelled, request, source, progress, len(data.names) <= _POOL)
        points = whitened_points(
            lambda some: progress.track(describe(some), "Describing", len(some), len), pool
        )
    return pool[_medoids(functional.normalize(points[:, :_DIMENSIONS]), count, request.seed)]


def _medoids(points: Tensor, count: int, seed: int) -> Tensor:
    kmeans = KMeans(count, n_init=1, max_iter=50, random_state=seed)
    cluster = torch.from_numpy(fit_clusters(kmeans, points)).long()
    distance = (points - torch.from_numpy(kmeans.cluster_centers_)[cluster]).norm(dim=1)
    order = distance.argsort(stable=True)
    places = torch.arange(len(order))
    nearest = places.new_zeros(count).scatter_reduce(
        0, cluster[order], places, "amin", include_self=False
    )
    sizes = cluster.bincount(minlength=count)
    stands_for = torch.zeros_like(places).index_add_(0, order[nearest], sizes)
    # The share of an empty cluster goes to another image.
    return stands_for.argsort(descending=True, stable=True)[:count]
