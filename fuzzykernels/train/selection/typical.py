"""The images most worth a label: the one nearest the middle of each cluster of the data."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Self

import torch
from sklearn.cluster import KMeans
from torch import Tensor
from torch.nn import functional

from fuzzykernels import machine
from fuzzykernels.data.image_set import ImageSet
from fuzzykernels.data.store import ImageStore
from fuzzykernels.errors import UserError
from fuzzykernels.train.config.settings import Settings
from fuzzykernels.train.features.computed import Features, Images
from fuzzykernels.train.features.neighbours import reduced
from fuzzykernels.train.metrics.kmeans_baseline import fit_clusters
from fuzzykernels.train.models.backbones import CUSTOM, normalisation
from fuzzykernels.train.models.network import Architecture, Network
from fuzzykernels.train.precision import ieee_float32
from fuzzykernels.train.progress import Progress
from fuzzykernels.train.seeds import seeded

_MAX_BUDGET = 5000
_POOL = 20_000  # More images are thinned at random, which keeps time and memory flat.
_FILTERS, _FILTER_SIDE, _MAP_SIDE = 32, 5, 28
_KEPT_MEAN = 0.2  # of a filter's weights: enough to see brightness, without drowning the edges


def check_budget(count: int) -> None:
    """Refuse a number of images that no data set could give."""
    if type(count) is not int or not 1 <= count <= _MAX_BUDGET:
        raise UserError(f"cannot select {count!r} images; ask for 1 to {_MAX_BUDGET:,}")


@dataclass(frozen=True)
class Selector:
    """Chooses images from their pixels alone, so that no label can reach it."""

    images: Images
    pretrained: str | None  # a timm model; without one, random filters describe the images
    augmentation: str
    progress: Progress

    @classmethod
    def of(cls, data: ImageSet, settings: Settings, progress: Progress) -> Self:
        """A selector that sees through the backbone, if that is a named and pretrained one."""
        is_named = settings.pretrained and settings.backbone != CUSTOM
        images = Images(data.images, machine.choose_device(settings.device))
        return cls(images, settings.backbone if is_named else None, settings.augmentation, progress)

    def choose(self, rows: Tensor, count: int, seed: int) -> Tensor:
        """``count`` of ``rows``, those that stand for the most images first."""
        check_budget(count)
        if count > len(rows):
            raise UserError(f"cannot select {count:,} images: there are {len(rows):,} to pick from")
        if len(rows) == 1:
            return rows
        with seeded(self.images.device, seed, "selection"), ieee_float32(self.images.device):
            pool = rows[torch.randperm(len(rows))[:_POOL]]
            self.progress.note(f"Selecting {count:,} of {len(pool):,} images")
            chunks = self.progress.track(self._describe(pool), "Describing", len(pool), len)
            points = reduced(torch.cat([chunk.cpu() for chunk in chunks]))
        return pool[_medoids(points, count, seed)]

    def _describe(self, rows: Tensor) -> Iterator[Tensor]:
        store, device = self.images.store, self.images.device
        if self.pretrained is not None:
            network = _frozen(self.pretrained, self.augmentation, store).to(device)
            return (chunk.mean(1) for chunk in Features(network, self.images).in_chunks(rows))
        filters = torch.randn(_FILTERS, store.shape[1], _FILTER_SIDE, _FILTER_SIDE).to(device)
        filters -= (1 - _KEPT_MEAN) * filters.mean((2, 3), keepdim=True)
        return (_responses(self.images[chunk], filters) for chunk in self.images.chunks(rows))


def _frozen(backbone: str, augmentation: str, store: ImageStore) -> Network:
    mean, deviation = normalisation(backbone, store[torch.arange(1)])
    shape = list(store.shape[1:])
    # Only its features are read, but a network cannot do without a head.
    described = Architecture(backbone, shape, mean, deviation, augmentation, 0, [], 0, 1, 1, True)
    return Network(described, download=True)


def _responses(images: Tensor, filters: Tensor) -> Tensor:
    """How strongly each filter answers in each cell of a 7×7 grid, whatever the contrast."""
    small = functional.adaptive_avg_pool2d(images / 255, _MAP_SIDE)
    maps = functional.conv2d(small, filters, padding="same").relu_()
    return functional.normalize(functional.avg_pool2d(maps, 6, 4, 1).sqrt_().flatten(1))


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
