"""k-means on a network's features: what clusters are worth with no overclustering head."""

import warnings
from collections.abc import Callable, Iterable

import numpy as np
import torch
from sklearn.cluster import KMeans
from sklearn.exceptions import ConvergenceWarning
from torch import Tensor

_MOST_FITTED = 8192


def fit_clusters(kmeans: KMeans, points: Tensor, weights: Tensor | None = None) -> np.ndarray:
    """Each point's cluster. Duplicate images can leave some empty, which does no harm."""
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        return kmeans.fit_predict(
            points.numpy(), sample_weight=None if weights is None else weights.numpy()
        )


def kmeans_clusters(
    embed: Callable[[Tensor], Iterable[Tensor]], rows: Tensor, clusters: int, seed: int
) -> Tensor:
    """The cluster of each of ``rows``. Centres are fitted to a sample, to keep memory flat."""
    order = torch.randperm(len(rows), generator=torch.Generator().manual_seed(seed))
    fitted, rest = order[:_MOST_FITTED], order[_MOST_FITTED:]
    kmeans = KMeans(min(clusters, len(fitted)), n_init=1, random_state=seed, copy_x=False)
    found = [fit_clusters(kmeans, torch.cat(list(embed(rows[fitted]))))]
    if len(rest):
        found += [kmeans.predict(chunk.numpy()) for chunk in embed(rows[rest])]
    return torch.cat([torch.from_numpy(part) for part in found]).long()[order.argsort()]
