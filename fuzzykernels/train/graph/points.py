"""Images as short unit vectors, whose dot products say how alike they are."""

from collections.abc import Callable, Iterable

import torch
from torch import Tensor
from torch.nn import functional

# Image positions -> their features, ``(rows, views, width)``, in chunks.
FeatureFn = Callable[[Tensor], Iterable[Tensor]]

_DIMENSIONS = 128
_FITTED = 8192  # The axes come from a sample, so that memory holds only the short vectors.


def whitened_points(features_of: FeatureFn, rows: Tensor) -> Tensor:
    """``rows`` along the main axes of their features, on the CPU, averaged over the views."""
    order = torch.randperm(len(rows)).to(rows.device)
    fitted, rest = rows[order[:_FITTED]], rows[order[_FITTED:]]
    sample = torch.cat([chunk.mean(1).cpu() for chunk in features_of(fitted)])
    mean, deviation = sample.mean(0), sample.std(0, correction=0)
    # A feature that hardly varies is noise, in whatever units the features come.
    deviation = (deviation + 1e-3 * deviation.mean()).clamp(min=1e-20)
    sample = sample.sub_(mean).div_(deviation)
    _, spreads, axes = torch.svd_lowrank(sample, q=min(2 * _DIMENSIONS, *sample.shape), niter=3)
    # Half way to full whitening, which would give noise the weight of signal.
    axes = (axes / spreads.clamp(min=1e-4 * float(spreads[0]) + 1e-20).sqrt())[:, :_DIMENSIONS]
    parts = [sample @ axes]
    for chunk in features_of(rest) if len(rest) else ():
        parts.append((chunk.mean(1).cpu() - mean) / deviation @ axes)
    return functional.normalize(torch.cat(parts))[order.argsort().cpu()]
