"""Features that need no training and no download: the answers of random filters."""

from collections.abc import Iterator

import torch
from torch import Tensor
from torch.nn import functional

from fuzzykernels.train.features.computed import Images

_FILTERS, _FILTER_SIDE, _MAP_SIDE = 32, 5, 28
_KEPT_MEAN = 0.2  # of a filter's weights: enough to see brightness, without drowning the edges


class RandomFilters:
    """A ``FeatureFn``: how strongly each filter answers in each cell of a 7×7 grid."""

    def __init__(self, images: Images) -> None:
        self._images = images
        filters = torch.randn(_FILTERS, images.store.shape[1], _FILTER_SIDE, _FILTER_SIDE)
        filters -= (1 - _KEPT_MEAN) * filters.mean((2, 3), keepdim=True)
        self._filters = filters.to(images.device)

    def __call__(self, rows: Tensor) -> Iterator[Tensor]:
        for chunk in self._images.chunks(rows):
            small = functional.adaptive_avg_pool2d(self._images[chunk] / 255, _MAP_SIDE)
            maps = functional.conv2d(small, self._filters, padding="same").relu_()
            cells = functional.avg_pool2d(maps, 6, 4, 1).sqrt_().flatten(1)
            yield functional.normalize(cells)[:, None]  # whatever the contrast
