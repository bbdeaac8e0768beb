"""The images where one more vote is worth most: unsure ones, spread over the data."""

import torch
from sklearn.cluster import KMeans
from torch import Tensor
from torch.nn import functional

from fuzzykernels.data.record import Votes
from fuzzykernels.train.crowd.consensus import consensus
from fuzzykernels.train.graph.neighbours import Graph
from fuzzykernels.train.graph.propagation import refined
from fuzzykernels.train.metrics.kmeans_baseline import fit_clusters

_POOL = 20_000  # The least worthwhile of more images are left out.


def worth_of_a_vote(graph: Graph, votes: Votes, classes: int) -> Tensor:
    """For each node, how near its two likeliest classes are, less for each vote that it has.

    It is 0 where all of an image's votes agree with its consensus.
    """
    counts = votes.counts(len(graph.rows), classes)
    posterior, cast = consensus(graph, votes, classes).posterior, counts.sum(1)
    is_disputed = (counts.count_nonzero(1) > 1)[:, None]
    belief = refined(graph, posterior.where(is_disputed, functional.normalize(counts, p=1)))
    first, second = belief.where(cast[:, None] == 0, posterior).topk(2).values.unbind(1)
    is_settled = (cast > 0) & (counts.gather(1, posterior.argmax(1, keepdim=True))[:, 0] == cast)
    return ((1 - first + second + 1e-4) / (1 + cast)).masked_fill(is_settled, 0)


def spread_out(points: Tensor, worth: Tensor, count: int, seed: int) -> Tensor:
    """One point from each cluster of a k-means that ``worth`` weighs, the heaviest first."""
    pool = worth.argsort(descending=True, stable=True)
    pool = pool[: max(min(int(worth.count_nonzero()), _POOL), count)]
    points, worth = points[pool], worth[pool] + 1e-9
    kmeans = KMeans(count, n_init=1, max_iter=50, random_state=seed)
    cluster = torch.from_numpy(fit_clusters(kmeans, points, worth)).long()
    fit = (points * torch.from_numpy(kmeans.cluster_centers_)[cluster]).sum(1) * worth.sqrt()
    order = fit.argsort(descending=True, stable=True)
    places = torch.arange(len(order))
    best = places.new_zeros(count).scatter_reduce(
        0, cluster[order], places, "amin", include_self=False
    )
    weights = worth.new_zeros(count).index_add_(0, cluster, worth)
    # The share of an empty cluster goes to another image.
    stands_for = torch.zeros_like(worth).index_add_(0, order[best], weights)
    return pool[stands_for.argsort(descending=True, stable=True)[:count]]
