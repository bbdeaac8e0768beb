"""Features of views of the images: a backbone's, or descriptors that need no training."""

import copy
import math
from collections.abc import Iterator
from contextlib import nullcontext
from typing import Generic, Self, TypeVar

import torch
from torch import Tensor
from torch.nn import functional

from fuzzykernels.data.augment import AUGMENTATIONS, strong_views
from fuzzykernels.data.store import ImageStore
from fuzzykernels.features.backbones import is_timm
from fuzzykernels.features.encoder import Encoder, with_sizes
from fuzzykernels.features.layers import linear_as_convolution

_CHUNK_PIXELS = 2**16  # 16 images of 64 pixels a side: larger chunks fall out of a CPU's cache.
_TIMM_CHUNK_PIXELS = 2**18  # Its weights are out of the cache anyway, and are read once a chunk.
_GPU_CHUNK_PIXELS = 2**22
_SHARE_OF_GPU = 0.25
_Network = TypeVar("_Network", bound=Encoder)
_FILTERS, _FILTER_SIDE, _MAP_SIDE = 16, 5, 28
_DIRECTIONS = 12
_KEPT_MEAN = 0.2  # of a filter's weights: enough to see brightness, without drowning the edges


def fits_on(device: torch.device, size: int) -> bool:
    """Whether a GPU has room to keep so many bytes, beside what training needs."""
    return device.type == "cuda" and size <= _SHARE_OF_GPU * torch.cuda.mem_get_info(device)[0]


class Images:
    """Hands out uint8 images on a device. A GPU keeps them all, if they fit."""

    def __init__(self, store: ImageStore, device: torch.device) -> None:
        self.store, self.device = store, device
        self.sizes = store.sizes.float().to(device)
        self._resident = None
        kind = torch.uint8 if store.holds_pixels else torch.float32
        if fits_on(device, torch.Size(store.shape).numel() * kind.itemsize):
            self._resident = torch.empty(store.shape, dtype=kind, device=device)
            for rows in self.chunks(torch.arange(len(store))):
                self._resident[rows] = store[rows].to(device)

    @property
    def is_resident(self) -> bool:
        """Whether reading them leaves the host out."""
        return self._resident is not None

    def __getitem__(self, rows: Tensor) -> Tensor:
        if self._resident is not None:
            return self._resident[rows]
        return self.store[rows.cpu()].to(self.device)

    def chunks(self, rows: Tensor, network: Encoder | None = None) -> Iterator[Tensor]:
        """``rows`` in pieces that suit one forward pass, at the size that ``network`` sees."""
        _, channels, height, width = self.store.shape
        each, pixels = height * width, _CHUNK_PIXELS
        if network is not None and is_timm(network.architecture.backbone):
            each, pixels = network.input_pixels(), _TIMM_CHUNK_PIXELS
        pixels = _GPU_CHUNK_PIXELS if self.device.type == "cuda" else pixels
        size = max(1, pixels // (each if self.store.holds_pixels else channels // 3 + 64))
        return (rows[start : start + size] for start in range(0, len(rows), size))


class Features(Generic[_Network]):
    """Computes features from the images, whenever they are asked for."""

    def __init__(self, network: _Network, images: Images) -> None:
        self.network, self.images = network, images
        self.augmentation = AUGMENTATIONS[network.architecture.augmentation]

    @property
    def is_resident(self) -> bool:
        """Whether all that ``random`` reads is on the device."""
        return self.images.is_resident

    def of(self, network: _Network) -> Self:
        """The same images and views, for another network."""
        other = copy.copy(self)
        other.network = network
        return other

    def random(
        self, rows: Tensor, precision: torch.dtype = torch.float32, strong: Tensor | None = None
    ) -> Tensor:
        """float32, for a random view of each of ``rows`` and then a strong one of ``strong``."""
        features = self.random_of_pixels(rows, precision, strong)
        if not self.network.architecture.original_size:
            return features
        sizes = self.images.sizes[rows if strong is None else torch.cat([rows, strong])]
        # An exact size would let two views of an image find each other by it.
        zoom = torch.empty_like(sizes).uniform_(-1, 1) * self.augmentation.zoom
        return with_sizes(features, sizes * zoom.exp())

    def fixed(self, rows: Tensor) -> Tensor:
        """``(rows, views, width)``, for the views that predictions are averaged over."""
        features = self.fixed_of_pixels(rows)
        is_sized = self.network.architecture.original_size
        return with_sizes(features, self.images.sizes[rows]) if is_sized else features

    def random_of_pixels(
        self, rows: Tensor, precision: torch.dtype, strong: Tensor | None = None
    ) -> Tensor:
        """``random`` with no sizes, and so the same for copies of an image."""
        views = [self.augmentation(self.images[rows])] if len(rows) else []
        if strong is not None and len(strong):
            views.append(strong_views(self.augmentation, self.images[strong]))
        return self.of_view(torch.cat(views) if len(views) > 1 else views[0], precision)

    def of_view(self, view: Tensor, precision: torch.dtype = torch.float32) -> Tensor:
        """float32, for a batch of float images."""
        if precision != torch.float32:
            with torch.autocast(view.device.type, precision):
                return self.network.features(view).float()
        is_inference = view.is_cpu and not torch.is_grad_enabled()
        is_large = is_inference and is_timm(self.network.architecture.backbone)
        with (
            torch.autocast(view.device.type, enabled=False),
            linear_as_convolution() if is_large else nullcontext(),
        ):
            return self.network.features(view).float()

    @torch.no_grad()
    def fixed_of_pixels(self, rows: Tensor, precision: torch.dtype = torch.float32) -> Tensor:
        """``fixed`` with no sizes."""
        self.network.eval()
        views = self.network.fixed_views(self.images[rows])
        return torch.stack([self.of_view(view, precision) for view in views], dim=1)

    def in_chunks(self, rows: Tensor) -> Iterator[Tensor]:
        """``fixed``, a piece of ``rows`` at a time."""
        return map(self.fixed, self.images.chunks(rows, self.network))


class Descriptors:
    """A ``FeatureFn``: how strong each filter and each direction is in each cell of a 7×7 grid."""

    def __init__(self, images: Images, original_size: bool = False) -> None:
        self._images, self._is_sized = images, original_size
        filters = torch.randn(_FILTERS, images.store.shape[1], _FILTER_SIDE, _FILTER_SIDE)
        filters -= (1 - _KEPT_MEAN) * filters.mean((2, 3), keepdim=True)
        self._filters = filters.to(images.device)

    def __call__(self, rows: Tensor) -> Iterator[Tensor]:
        for chunk in self._images.chunks(rows):
            found = self.of_view(self._images[chunk] / 255)[:, None]
            yield with_sizes(found, self._images.sizes[chunk]) if self._is_sized else found

    def of_view(self, view: Tensor) -> Tensor:
        """For a batch of float images."""
        small = functional.adaptive_avg_pool2d(view, _MAP_SIDE)
        maps = functional.conv2d(small, self._filters, padding="same").relu_()
        return torch.cat([_cells(maps), _cells(_directions(small.mean(1, keepdim=True)))], 1)


def _directions(grey: Tensor) -> Tensor:
    """A map for each direction, of the edges that face it: a soft histogram of gradients."""
    padded = functional.pad(grey, (1, 1, 1, 1))
    across = padded[..., 1:-1, 2:] - padded[..., 1:-1, :-2]
    down = padded[..., 2:, 1:-1] - padded[..., :-2, 1:-1]
    length = across.hypot(down)
    angles = torch.arange(_DIRECTIONS, device=grey.device).view(-1, 1, 1) * math.tau / _DIRECTIONS
    cosines = (across * angles.cos() + down * angles.sin()) / length.clamp(min=1e-6)
    return length.sqrt() * cosines.relu_().square_().square_().square_()


def _cells(maps: Tensor) -> Tensor:
    cells = functional.avg_pool2d(maps, 6, 4, 1).sqrt_().flatten(1)
    return functional.normalize(cells)  # whatever the contrast
