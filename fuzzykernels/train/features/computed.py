"""The backbone's features for views of the images, and the images behind them."""

import copy
from collections.abc import Iterator
from contextlib import nullcontext
from typing import Self

import torch
from torch import Tensor

from fuzzykernels.data.augment import AUGMENTATIONS
from fuzzykernels.data.store import ImageStore
from fuzzykernels.data.strong_views import strong_views
from fuzzykernels.train.models.backbones import is_timm
from fuzzykernels.train.models.linear_on_cpu import linear_as_convolution
from fuzzykernels.train.models.network import Network

_CHUNK_PIXELS = 2**16  # 16 images of 64 pixels a side: larger chunks fall out of a CPU's cache.
_TIMM_CHUNK_PIXELS = 2**18  # Its weights are out of the cache anyway, and are read once a chunk.
_GPU_CHUNK_PIXELS = 2**22
_SHARE_OF_GPU = 0.25


def fits_on(device: torch.device, size: int) -> bool:
    """Whether a GPU has room to keep so many bytes, beside what training needs."""
    return device.type == "cuda" and size <= _SHARE_OF_GPU * torch.cuda.mem_get_info(device)[0]


class Images:
    """Hands out uint8 images on a device. A GPU keeps them all, if they fit."""

    def __init__(self, store: ImageStore, device: torch.device) -> None:
        self.store, self.device = store, device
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

    def chunks(self, rows: Tensor, network: Network | None = None) -> Iterator[Tensor]:
        """``rows`` in pieces that suit one forward pass, at the size that ``network`` sees."""
        _, channels, height, width = self.store.shape
        each, pixels = height * width, _CHUNK_PIXELS
        if network is not None and is_timm(network.architecture.backbone):
            each, pixels = network.input_pixels(), _TIMM_CHUNK_PIXELS
        pixels = _GPU_CHUNK_PIXELS if self.device.type == "cuda" else pixels
        size = max(1, pixels // (each if self.store.holds_pixels else channels // 3 + 64))
        return (rows[start : start + size] for start in range(0, len(rows), size))


class Features:
    """Computes features from the images, whenever they are asked for."""

    def __init__(self, network: Network, images: Images) -> None:
        self.network, self.images = network, images
        self.augmentation = AUGMENTATIONS[network.architecture.augmentation]

    @property
    def is_resident(self) -> bool:
        """Whether all that ``random`` reads is on the device."""
        return self.images.is_resident

    def of(self, network: Network) -> Self:
        """The same images and views, for another network."""
        other = copy.copy(self)
        other.network = network
        return other

    def random(
        self, rows: Tensor, precision: torch.dtype = torch.float32, strong: Tensor | None = None
    ) -> Tensor:
        """float32, for a random view of each of ``rows`` and then a strong one of ``strong``."""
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
    def fixed(self, rows: Tensor, precision: torch.dtype = torch.float32) -> Tensor:
        """``(rows, views, width)``, for the views that predictions are averaged over."""
        self.network.eval()
        views = self.network.fixed_views(self.images[rows])
        return torch.stack([self.of_view(view, precision) for view in views], dim=1)

    def in_chunks(self, rows: Tensor) -> Iterator[Tensor]:
        """``fixed``, a piece of ``rows`` at a time."""
        return map(self.fixed, self.images.chunks(rows, self.network))
