"""How unlike every labelled class an image is, from 0 to 1.

A classifier's confidence cannot say that: it must put each image somewhere, and is as sure of a
class that it has never seen.
"""

from typing import NamedTuple, Self

import torch
from torch import Tensor

from fuzzykernels.graph.neighbours import (
    FINE_POWER,
    NEIGHBOURS,
    Edges,
    FeatureFn,
    Projection,
    nearest,
)

_MOST_LABELLED, _MOST_OTHERS = 2048, 4096  # images that a run's weights describe
_RIDGE, _REACH = 0.3, 0.95
DIFFUSION_STEPS = 8
_BLOCK = 4096


def novelty(points: Tensor, edges: Edges, known: Tensor) -> Tensor:
    """For each node. ``known`` is ``(nodes, classes)``, with zeros where there is no label.

    It is the mean of how weakly a linear fit claims the node for any class, and how far the nearest
    label is. Averaged over the graph, it is high for a group of such nodes, and not for a stray.
    """
    labelled = known.any(1).nonzero().flatten()
    inputs = points[labelled]
    gram = inputs.T @ inputs + _RIDGE * torch.eye(points.shape[1])
    claims = (points @ torch.linalg.solve(gram, inputs.T @ known[labelled])).amax(1)
    diffused = edges.diffused(points, DIFFUSION_STEPS)
    anchors = diffused[labelled].T
    closeness = torch.cat([(each @ anchors).amax(1) for each in diffused.split(_BLOCK)])
    return edges.averaged((1 - (claims + closeness) / 2).clamp(0, 1), _REACH).clamp(0, 1)


class NoveltyMap(NamedTuple):
    """The novelty of a sample of a run's images, from which any other's follows."""

    mean: Tensor
    axes: Tensor
    points: Tensor  # in float16
    values: Tensor
    usual_cosine: Tensor  # between an image and its neighbours

    @classmethod
    def of(cls, features_of: FeatureFn, rows: Tensor, labels: Tensor) -> Self:
        """``labels`` has the class of each of ``rows``, and is negative for none."""
        order = torch.randperm(len(rows))
        rows, labels = rows[order], labels[order]
        # Each image's turn within its class, so that every class is in the sample.
        turns = torch.zeros_like(labels)
        for label in labels.unique():
            turns[labels == label] = torch.arange(int((labels == label).sum()))
        by_turn = turns.argsort(stable=True)
        is_labelled = labels[by_turn] >= 0
        kept = torch.cat(
            [by_turn[is_labelled][:_MOST_LABELLED], by_turn[~is_labelled][:_MOST_OTHERS]]
        )
        sample = torch.cat([chunk.mean(1).cpu() for chunk in features_of(rows[kept])])
        points = (projected := Projection.of(sample))(sample)
        edges = Edges(*nearest(points, NEIGHBOURS), FINE_POWER)
        values = novelty(
            points, edges, (labels[kept, None] == labels[labels >= 0].unique()).float()
        )
        return cls(
            *projected, points.half(), values, edges.cosines.mean(1).median().clamp(1e-3, 0.999)
        )

    def __call__(self, features: Tensor) -> Tensor:
        """For ``(images, views, width)``: that of their neighbours, and more if those are far."""
        points = Projection(self.mean, self.axes)(features.mean(1).cpu())
        cosines, found = (points @ self.points.float().T).topk(
            min(NEIGHBOURS + 1, len(self.values))
        )
        weights = cosines.clamp(min=1e-3) ** FINE_POWER
        around = (weights * self.values[found]).sum(1) / weights.sum(1)
        # The graph had no place for a class that the run never met, so only distance shows one.
        is_far = (1 - cosines[:, 1:].mean(1) / self.usual_cosine).clamp(0, 1)
        is_new = ((1 - cosines[:, 0]) / (1 - self.usual_cosine)).clamp(0, 1)
        return around + (1 - around) * is_far * is_new
