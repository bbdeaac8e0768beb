"""Features that need no training and no download: random filters, and edges' directions."""

import math
from collections.abc import Iterator

import torch
from torch import Tensor
from torch.nn import functional

from fuzzykernels.train.features.computed import Images

_FILTERS, _FILTER_SIDE, _MAP_SIDE = 16, 5, 28
_DIRECTIONS = 12
_KEPT_MEAN = 0.2  # of a filter's weights: enough to see brightness, without drowning the edges


class Descriptors:
    """A ``FeatureFn``: how strong each filter and each direction is in each cell of a 7×7 grid."""

    def __init__(self, images: Images) -> None:
        self._images = images
        filters = torch.randn(_FILTERS, images.store.shape[1], _FILTER_SIDE, _FILTER_SIDE)
        filters -= (1 - _KEPT_MEAN) * filters.mean((2, 3), keepdim=True)
        self._filters = filters.to(images.device)

    def __call__(self, rows: Tensor) -> Iterator[Tensor]:
        for chunk in self._images.chunks(rows):
            small = functional.adaptive_avg_pool2d(self._images[chunk] / 255, _MAP_SIDE)
            maps = functional.conv2d(small, self._filters, padding="same").relu_()
            yield torch.cat([_cells(maps), _cells(_directions(small.mean(1, keepdim=True)))], 2)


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
    return functional.normalize(cells)[:, None]  # whatever the contrast
