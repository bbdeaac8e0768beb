"""The graph that joins each image to its nearest, and diffusion over it."""

from functools import cached_property
from typing import Self

import torch
from torch import Tensor
from torch.nn import functional

from fuzzykernels.train.graph.points import FeatureFn, whitened_points
from fuzzykernels.train.graph.search import nearest

NEIGHBOURS = 10
_MOST_STEPS, _TOLERANCE = 100, 1e-4  # of conjugate gradients


class Graph:
    """Edges weigh cosine³ and go both ways. A node is a place in ``rows``.

    The search for neighbours runs on ``device``. Everything else is on the CPU.
    """

    def __init__(self, rows: Tensor, points: Tensor, device: torch.device | str = "cpu") -> None:
        self.rows, self.points, self._device = rows, points, device

    @classmethod
    def of(cls, features_of: FeatureFn, rows: Tensor, device: torch.device | str = "cpu") -> Self:
        """The graph of these images, in the order of their positions. It reads no label."""
        rows = rows.sort().values
        return cls(rows.cpu(), whitened_points(features_of, rows), device)

    @cached_property
    def edges(self) -> "Edges":
        """Its edges, found when they are first needed."""
        return Edges(*self._search(NEIGHBOURS))

    def nodes(self, rows: Tensor) -> Tensor:
        """The nodes of the images at these positions."""
        return torch.searchsorted(self.rows, rows)

    def nearest_rows(self, count: int) -> Tensor:
        """The positions of each node's ``count`` nearest images."""
        found = self.edges.found if count <= NEIGHBOURS else self._search(count)[1]
        return self.rows[found[:, :count]]

    def _search(self, count: int) -> tuple[Tensor, Tensor]:
        cosines, found = nearest(self.points.to(self._device), count)
        return cosines.cpu(), found.cpu()


class Edges:
    """The matrix S = D^−½ W D^−½ of Zhou et al. (2004), from each node's nearest."""

    def __init__(self, cosines: Tensor, found: Tensor) -> None:
        self.cosines, self.found = cosines, found
        starts = torch.arange(len(found), device=found.device).repeat_interleave(found.shape[1])
        starts, ends = torch.cat([starts, found.flatten()]), torch.cat([found.flatten(), starts])
        weights = cosines.clamp(min=0).pow(3).flatten().repeat(2)
        degrees = weights.new_zeros(len(found)).index_add_(0, starts, weights)
        self.root_degrees = degrees.clamp(min=1e-12).sqrt()
        weights = weights / (self.root_degrees[starts] * self.root_degrees[ends])
        order, sizes = starts.argsort(stable=True), starts.bincount()
        self._ends, self._weights, self._offsets = (
            ends[order],
            weights[order],
            sizes.cumsum(0) - sizes,
        )

    def step(self, values: Tensor) -> Tensor:
        """S times ``(nodes, columns)``. An embedding bag is a sparse product on any device."""
        return functional.embedding_bag(
            self._ends, values, self._offsets, mode="sum", per_sample_weights=self._weights
        )

    def spread(self, values: Tensor, reach: float) -> Tensor:
        """(I − reach · S)⁻¹ times ``values``, which are not negative, by conjugate gradients."""
        result, residual, direction = torch.zeros_like(values), values.clone(), values.clone()
        error = residual.square().sum(0)
        goal = _TOLERANCE**2 * error
        for _ in range(_MOST_STEPS):
            if (error <= goal).all():
                break
            moved = direction - reach * self.step(direction)
            length = error / (direction * moved).sum(0).clamp(min=1e-30)
            result += length * direction
            residual -= length * moved
            before, error = error, residual.square().sum(0)
            direction = residual + error / before.clamp(min=1e-30) * direction
        return result.clamp_(min=0)

    def smoothed(self, probabilities: Tensor, reach: float) -> Tensor:
        """Each node's distribution, mixed with those around it."""
        return functional.normalize(self.spread(probabilities, reach), p=1, eps=1e-30)
