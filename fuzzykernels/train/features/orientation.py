"""Whether a folder's images have an "up", which decides their default augmentation.

Averaging over quarter turns helps with plankton and cells, and harms with photographs.
"""

import torch
from torch import Tensor
from torch.nn import functional

from fuzzykernels.data.augment import AUGMENTATIONS
from fuzzykernels.data.image_set import ImageSet, Split
from fuzzykernels.train.features.computed import Features

_SAMPLE = 128
_MOSTLY = 0.82  # Plankton has 0.66, and photographs and digits over 0.9.
_STANDARD_ERRORS = 2


@torch.no_grad()
def has_an_up(features: Features, data: ImageSet, precision: torch.dtype) -> bool:
    """Whether a turned image can mostly be told from its original, or turns blur the classes."""
    network = features.network.eval()

    def views(rows: Tensor, augmentation: str, chosen: slice) -> Tensor:
        fixed = AUGMENTATIONS[augmentation].fixed_views
        chunks = (fixed(features.images[each]) for each in features.images.chunks(rows, network))
        return torch.cat(
            [torch.stack([features.of_view(v, precision) for v in c[chosen]], 1) for c in chunks]
        )

    rows = _sample(data.rows(Split.TRAIN, Split.UNLABELED), _SAMPLE)
    if len(rows) == _SAMPLE:
        upright, turned = views(rows, "any-orientation", slice(2)).double().cpu().unbind(1)
        changes = (upright - turned) / (upright.std(0) + 1e-3)
        misses = _held_out_residuals(changes, torch.ones(len(rows), 1).double(), offset=0)
        if (misses < 1).float().mean() > _MOSTLY:
            return True
    if len(rows := _sample(data.labelled_rows(), _SAMPLE)) < 2:
        return False
    turns = views(rows, "any-orientation", slice(network.architecture.views))
    mirrors = torch.cat([turns[:, :1], views(rows, "mirror", slice(1, 2))], 1)
    gains = _errors(turns.mean(1), data.labels[rows]) - _errors(mirrors.mean(1), data.labels[rows])
    return bool(gains.mean() > _STANDARD_ERRORS * gains.std() / len(gains) ** 0.5)


def _sample(rows: Tensor, count: int) -> Tensor:
    return rows[torch.randperm(len(rows), generator=torch.Generator().manual_seed(0))[:count]]


def _errors(features: Tensor, labels: Tensor) -> Tensor:
    scaled = ((features - features.mean(0)) / (features.std(0) + 1e-3)).double().cpu()
    return _held_out_residuals(scaled, functional.one_hot(labels).double(), 1).square().sum(1)


def _held_out_residuals(inputs: Tensor, targets: Tensor, offset: float) -> Tensor:
    """Each row's, under a ridge regression that is fitted to all the others."""
    inverse = (inputs @ inputs.T / inputs.shape[1] + offset + torch.eye(len(inputs))).inverse()
    return inverse @ targets / inverse.diagonal()[:, None]
