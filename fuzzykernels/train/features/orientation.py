"""Whether a folder's images have an "up", which decides their default augmentation.

Averaging over quarter turns helps with plankton and cells, and harms with photographs.
"""

import torch
from torch import Tensor
from torch.nn import functional

from fuzzykernels.data.augment import AUGMENTATIONS
from fuzzykernels.data.image_set import ImageSet, Split
from fuzzykernels.train.features.computed import Features
from fuzzykernels.train.features.table import Table
from fuzzykernels.train.models.backbones import is_timm
from fuzzykernels.train.progress import Progress

_SAMPLE = 128
_MOSTLY = 0.82  # Plankton has 0.66, and photographs and digits over 0.9.
_STANDARD_ERRORS = 2


@torch.no_grad()
def has_an_up(features: Features, data: ImageSet, precision: torch.dtype) -> bool:
    """Whether a turned image can mostly be told from its original, or turns blur the classes."""
    network, hashes = features.network.eval(), data.images.hashes
    width = features.of_view(network.blank_view(1)).shape[1]

    def sample(rows: Tensor) -> Tensor:
        """By their pixels, so that it hardly changes as images are added."""
        return torch.tensor(sorted(rows.tolist(), key=hashes.__getitem__)[:_SAMPLE])

    def views(rows: Tensor, turns: int, mirrors: int) -> Tensor:
        def compute(some: Tensor) -> Tensor:
            images = features.images[some]
            each = AUGMENTATIONS["any-orientation"].fixed_views(images)[:turns]
            each += AUGMENTATIONS["mirror"].fixed_views(images)[1 : 1 + mirrors]
            return torch.stack([features.of_view(view, precision) for view in each], 1)

        how = [turns, mirrors, repr(precision)] if is_timm(network.architecture.backbone) else None
        shape, quiet = (turns + mirrors, width), Progress(quiet=True)
        table = Table("turned-features", how, rows, shape, compute, features, quiet)
        return table.read(rows[:, None], torch.arange(shape[0], device=features.images.device))

    if len(rows := sample(data.rows(Split.TRAIN, Split.UNLABELED))) == _SAMPLE:
        upright, turned = views(rows, 2, 0).double().cpu().unbind(1)
        changes = (upright - turned) / (upright.std(0) + 1e-3)
        misses = _held_out_residuals(changes, torch.ones(len(rows), 1).double(), offset=0)
        if (misses < 1).float().mean() > _MOSTLY:
            return True
    if len(rows := sample(data.labelled_rows())) < 2:
        return False
    each, labels = views(rows, network.architecture.views, 1), data.labels[rows]
    gains = _errors(each[:, :-1].mean(1), labels) - _errors(each[:, [0, -1]].mean(1), labels)
    return bool(gains.mean() > _STANDARD_ERRORS * gains.std() / len(gains) ** 0.5)


def _errors(features: Tensor, labels: Tensor) -> Tensor:
    scaled = ((features - features.mean(0)) / (features.std(0) + 1e-3)).double().cpu()
    return _held_out_residuals(scaled, functional.one_hot(labels).double(), 1).square().sum(1)


def _held_out_residuals(inputs: Tensor, targets: Tensor, offset: float) -> Tensor:
    """Each row's, under a ridge regression that is fitted to all the others."""
    inverse = (inputs @ inputs.T / inputs.shape[1] + offset + torch.eye(len(inputs))).inverse()
    return inverse @ targets / inverse.diagonal()[:, None]
