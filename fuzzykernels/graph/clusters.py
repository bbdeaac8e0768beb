"""Clusters of the graph's nodes, by k-means on points that the graph has smoothed."""

import warnings
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from fuzzykernels.graph.neighbours import Graph

_CONTROL_VECTORS, _CONTROL_CLASS_WEIGHT = 40, 0.7
_DIFFUSION_STEPS = 16
_MOST_FITTED = 16_384
_MOST_DENSE = 500  # nodes


def spectral_control(graph: Graph, probabilities: Tensor, clusters: int, seed: int) -> Tensor:
    """The simple method: k-means on eigenvectors beside a linear probe's probabilities."""
    vectors = functional.normalize(eigenvectors(graph, _CONTROL_VECTORS)[1])
    return kmeans(torch.cat([vectors, _CONTROL_CLASS_WEIGHT * probabilities], 1), clusters, seed)


def overclusters(graph: Graph, belief: Tensor | None, clusters: int, seeds: list[int]) -> Tensor:
    """``(nodes, seeds)``: k-means on diffused points, beside any ``belief`` about the classes."""
    # Fully whitened, since diffusion takes out the noise and subclasses lie along weak axes.
    deviation = graph.points.std(0, correction=0)
    points = graph.points / deviation.clamp(min=0.05 * float(deviation.max()) + 1e-20)
    points = graph.edges.diffused(points, _DIFFUSION_STEPS)
    if belief is not None:
        points = torch.cat([points, belief], 1)
    return torch.stack([kmeans(points, clusters, seed) for seed in seeds], 1)


def eigenvectors(graph: Graph, count: int) -> tuple[Tensor, Tensor]:
    """The largest eigenvalues of S and their ``(nodes, count)`` vectors, the largest first."""
    from scipy.sparse.linalg import LinearOperator, eigsh

    edges, nodes = graph.edges, len(graph.rows)
    if nodes <= max(_MOST_DENSE, 2 * count):
        values, vectors = torch.linalg.eigh(edges.step(torch.eye(nodes)))
    else:

        def product(vector: np.ndarray) -> np.ndarray:
            return edges.step(torch.tensor(vector).view(-1, 1)).numpy()

        matrix = LinearOperator((nodes, nodes), product, dtype=np.float32)
        start = np.random.RandomState(0).rand(nodes).astype(np.float32)
        values, vectors = map(
            torch.from_numpy, eigsh(matrix, count, which="LA", v0=start, tol=1e-3)
        )
    order = values.argsort(descending=True)[:count]
    return values[order], vectors[:, order]


def kmeans(points: Tensor, clusters: int, seed: int) -> Tensor:
    """Each point's cluster. Centres are fitted to a sample."""
    order = torch.randperm(len(points), generator=torch.Generator().manual_seed(seed))
    model = fitted_kmeans(points[order[: max(_MOST_FITTED, 4 * clusters)]], clusters, seed)
    return torch.from_numpy(model.predict(points.numpy())).long()


def fitted_kmeans(points: Tensor, clusters: int, seed: int, weights: Tensor | None = None) -> Any:
    """scikit-learn's. Duplicate images can leave some clusters empty, which does no harm."""
    from sklearn.cluster import KMeans
    from sklearn.exceptions import ConvergenceWarning

    model = KMeans(min(clusters, len(points)), n_init=1, max_iter=100, random_state=seed % 2**32)
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        return model.fit(points.numpy(), sample_weight=None if weights is None else weights.numpy())


def representatives(points: Tensor, count: int, seed: int, weights: Tensor | None = None) -> Tensor:
    """One unit vector from each cluster of a weighted k-means, the heaviest cluster's first."""
    model = fitted_kmeans(points, count, seed, weights)
    weights = torch.ones(len(points)) if weights is None else weights
    cluster = torch.from_numpy(model.labels_).long()
    fit = (points * torch.from_numpy(model.cluster_centers_)[cluster]).sum(1) * weights.sqrt()
    order = fit.argsort(descending=True, stable=True)
    places = torch.arange(len(order))
    best = places.new_zeros(count).scatter_reduce(
        0, cluster[order], places, "amin", include_self=False
    )
    # The share of an empty cluster goes to another image.
    stands_for = torch.zeros_like(weights).index_add_(
        0, order[best], cluster.bincount(weights, count).to(weights)
    )
    return stands_for.argsort(descending=True, stable=True)[:count]
