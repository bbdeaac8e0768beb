"""The backbone's features for views of the images: computed afresh, or cached while frozen."""

import torch
from torch import Tensor

from fuzzykernels.data.augment import AUGMENTATIONS
from fuzzykernels.train.network import Network
from fuzzykernels.train.progress import Progress

_CACHED_VIEWS = 4
_CHUNK_PIXELS = 2**18  # 64 images of 64 pixels a side: larger chunks fall out of a CPU's cache.


def chunks(rows: Tensor, images: Tensor) -> tuple[Tensor, ...]:
    """``rows`` in pieces that suit one forward pass."""
    return rows.split(max(1, _CHUNK_PIXELS // (images.shape[2] * images.shape[3])))


def random_view_features(network: Network, images: Tensor) -> Tensor:
    """``(images, width)``, for one random view of each uint8 image."""
    return network.features(AUGMENTATIONS[network.architecture.augmentation](images))


@torch.no_grad()
def fixed_view_features(network: Network, images: Tensor) -> Tensor:
    """``(images, views, width)``, for the views that predictions are averaged over."""
    network.eval()
    views = AUGMENTATIONS[network.architecture.augmentation].fixed_views(images)
    return torch.stack([network.features(view) for view in views], dim=1)


class FeatureCache:
    """A few random views of each training image, put through a frozen backbone once."""

    @torch.no_grad()
    def __init__(self, network: Network, images: Tensor, rows: Tensor, progress: Progress) -> None:
        network.eval()
        self._views = 1 if network.architecture.augmentation == "none" else _CACHED_VIEWS
        self._first = rows.new_zeros(len(images))
        self._first[rows] = torch.arange(len(rows), device=rows.device) * self._views
        pieces = chunks(rows.repeat_interleave(self._views), images)
        self._features = torch.cat(
            [
                random_view_features(network, images[piece])
                for piece in progress.track(pieces, "Caching features")
            ]
        )

    def __call__(self, rows: Tensor) -> Tensor:
        """The features of one cached view of each row, drawn at random."""
        return self._features[self._first[rows] + torch.randint_like(rows, self._views)]
