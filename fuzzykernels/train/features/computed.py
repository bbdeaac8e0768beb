"""The backbone's features for views of the images, and the images behind them."""

import copy
from collections.abc import Iterator
from typing import Self

import torch
from torch import Tensor

from fuzzykernels.data.augment import AUGMENTATIONS
from fuzzykernels.data.store import ImageStore
from fuzzykernels.data.strong_views import strong_views
from fuzzykernels.train.models.network import Network

_CHUNK_PIXELS = 2**16  # 16 images of 64 pixels a side: larger chunks fall out of a CPU's cache.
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
        if fits_on(device, torch.Size(store.shape).numel()):
            self._resident = torch.empty(store.shape, dtype=torch.uint8, device=device)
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

    def chunks(self, rows: Tensor) -> Iterator[Tensor]:
        """``rows`` in pieces that suit one forward pass."""
        pixels = _GPU_CHUNK_PIXELS if self.device.type == "cuda" else _CHUNK_PIXELS
        size = max(1, pixels // (self.store.shape[2] * self.store.shape[3]))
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
        batch = torch.cat(views) if len(views) > 1 else views[0]
        is_mixed = precision != torch.float32
        with torch.autocast(batch.device.type, precision if is_mixed else None, is_mixed):
            return self.network.features(batch).float()

    @torch.no_grad()
    def fixed(self, rows: Tensor) -> Tensor:
        """``(rows, views, width)``, for the views that predictions are averaged over."""
        self.network.eval()
        views = self.augmentation.fixed_views(self.images[rows])
        return torch.stack([self.network.features(view) for view in views], dim=1)

    def in_chunks(self, rows: Tensor) -> Iterator[Tensor]:
        """``fixed``, a piece of ``rows`` at a time."""
        return map(self.fixed, self.images.chunks(rows))
