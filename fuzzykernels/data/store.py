"""Images that are read a batch at a time, so that they need not fit in memory."""

import hashlib
from collections.abc import Iterator
from functools import cached_property
from itertools import accumulate

import numpy as np
import torch
from torch import Tensor

Shape = tuple[int, int, int]  # channels, height, width

_BATCH_BYTES = 2**23


class ImageStore:
    """uint8 arrays of ``(images, channels, height, width)``, usually memory-mapped, end to end.

    A user's own features are floats, with a channel for each and one pixel.
    """

    def __init__(self, *parts: np.ndarray, order: np.ndarray | None = None) -> None:
        """``order`` has the position in ``parts`` of each of the store's rows."""
        self._parts = parts
        self._starts = [0, *accumulate(len(part) for part in parts)]
        self._order = np.arange(self._starts[-1]) if order is None else order
        _, channels, height, width = parts[0].shape
        self.shape = (len(self._order), channels, height, width)
        self.holds_pixels = parts[0].dtype == np.uint8
        # Each image's longer side in pixels, before it was scaled to the store's shape.
        self.sizes = torch.full((len(self),), max(height, width))

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, rows: Tensor) -> Tensor:
        """A new tensor of the images at ``rows``, a 1-d int64 tensor on the CPU."""
        positions = self._order[rows.numpy()]
        kind = np.uint8 if self.holds_pixels else np.float32
        images = np.empty((len(positions), *self._parts[0].shape[1:]), kind)
        for start, part in zip(self._starts, self._parts, strict=False):
            inside = (positions >= start) & (positions < start + len(part))
            images[inside] = part[positions[inside] - start]
        return torch.from_numpy(images)

    def reordered(self, rows: list[int]) -> "ImageStore":
        """A store of the images at ``rows``, which shares this one's memory and hashes."""
        store = ImageStore(*self._parts, order=self._order[rows])
        store.hashes, store.sizes = [self.hashes[row] for row in rows], self.sizes[rows]
        return store

    @cached_property
    def hashes(self) -> list[bytes]:
        """A SHA-256 of each image's pixels, which is how its copies and its features are found."""
        return [hashlib.sha256(each).digest() for batch in self.batches() for each in batch.numpy()]

    @property
    def digest(self) -> str:
        """A SHA-256 of the pixels, in order. They are read for it only once."""
        return hashlib.sha256(b"".join(self.hashes)).hexdigest()

    def batches(self) -> Iterator[Tensor]:
        """All images in order, a few megabytes at a time."""
        _, channels, height, width = self.shape
        step = max(1, _BATCH_BYTES // (channels * height * width))
        for start in range(0, len(self), step):
            yield self[torch.arange(start, min(start + step, len(self)))]


def blank_store(count: int, shape: Shape) -> ImageStore:
    """Stands in for images that are not decoded yet. It takes no memory."""
    return ImageStore(np.broadcast_to(np.uint8(0), (count, *shape)))
