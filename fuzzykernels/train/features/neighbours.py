"""Similar images, by the features of a backbone."""

from collections.abc import Callable, Iterable

import torch
from torch import Tensor
from torch.nn import functional

# Image positions -> their features, ``(rows, views, width)``, in chunks.
FeatureFn = Callable[[Tensor], Iterable[Tensor]]

_DIMENSIONS = 64
_WHITENING = 0.25  # Full whitening, at 0.5, gives noise the weight of signal.
_POOL = 8192
_BLOCK = 256


def nearest(features_of: FeatureFn, rows: Tensor, labels: Tensor, count: int) -> Tensor:
    """The ``count`` nearest others of each of ``rows``. A labelled image's share its label.

    More than 8,192 images are dealt into pools at random, which keeps time linear and memory flat.
    """
    order = torch.randperm(len(rows), device=rows.device)
    found = rows.new_empty(len(rows), count)
    for pool in order.tensor_split(-(-len(rows) // _POOL)):
        members = rows[pool]
        points = reduced(torch.cat([chunk.mean(1) for chunk in features_of(members)]))
        found[pool] = members[_nearest_in_pool(points, labels[members], count)]
    return found


def reduced(features: Tensor) -> Tensor:
    """Unit vectors along the main axes, with the strongest of those weakened."""
    features = features.sub_(features.mean(0)).div_(features.std(0).nan_to_num() + 1e-3)
    rank = min(2 * _DIMENSIONS, *features.shape)
    scores, spreads, _ = torch.svd_lowrank(features, q=rank, niter=4)
    return functional.normalize((scores * spreads ** (1 - 2 * _WHITENING))[:, :_DIMENSIONS])


def _nearest_in_pool(points: Tensor, labels: Tensor, count: int) -> Tensor:
    found = []
    for own in torch.arange(len(points), device=points.device).split(_BLOCK):
        similarity = points[own] @ points.T
        label = labels[own, None]
        similarity.masked_fill_((label >= 0) & (label != labels), -torch.inf)
        similarity.scatter_(1, own[:, None], -torch.inf)
        best, others = functional.pad(similarity, (0, count), value=-torch.inf).topk(count)
        found.append(others.where(best > -torch.inf, own[:, None]))  # A small class has too few.
    return torch.cat(found)
