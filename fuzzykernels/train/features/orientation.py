"""Whether a folder's images have an "up", which decides their default augmentation.

Averaging over quarter turns helps with plankton and cells, and harms with photographs. A linear
fit to some training labels shows which.
"""

import torch
from torch import Tensor
from torch.nn import functional

from fuzzykernels.data.augment import AUGMENTATIONS
from fuzzykernels.data.image_set import ImageSet
from fuzzykernels.train.models.network import Network

_SAMPLE, _CHUNK = 512, 16
_STANDARD_ERRORS = 2


def _held_out_errors(features: Tensor, labels: Tensor) -> Tensor:
    """Each image's squared error under a ridge regression that is fitted to all the others."""
    scaled = ((features - features.mean(0)) / (features.std(0) + 1e-3)).double().cpu()
    targets = functional.one_hot(labels).double()
    inverse = (scaled @ scaled.T / scaled.shape[1] + 1 + torch.eye(len(scaled))).inverse()
    return (inverse @ targets / inverse.diagonal()[:, None]).square().sum(1)


@torch.no_grad()
def has_an_up(network: Network, data: ImageSet) -> bool:
    """Whether a pretrained backbone tells the classes apart clearly better with no turns."""
    labelled = data.labelled_rows()
    if not len(labelled):
        return False
    rows = labelled[torch.randperm(len(labelled), generator=torch.Generator().manual_seed(0))]
    rows = rows[:_SAMPLE]
    network.eval()

    def errors(augmentation: str) -> Tensor:
        chunks = (data.images[chunk].to(network.mean.device) for chunk in rows.split(_CHUNK))
        views = map(AUGMENTATIONS[augmentation].fixed_views, chunks)
        means = [torch.stack([network.features(view) for view in each]).mean(0) for each in views]
        return _held_out_errors(torch.cat(means), data.labels[rows])

    gains = errors("any-orientation") - errors("mirror")
    return bool(gains.mean() > _STANDARD_ERRORS * gains.std() / len(gains) ** 0.5)
