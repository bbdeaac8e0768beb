"""The graph that joins each image to its nearest, and diffusion over it."""

from collections.abc import Callable, Iterable
from functools import cached_property
from typing import NamedTuple, Self

import torch
from torch import Tensor
from torch.nn import functional

from fuzzykernels.features.encoder import Standardiser

NEIGHBOURS = 10
_MOST_STEPS, _TOLERANCE = 100, 1e-4  # of conjugate gradients
# Image positions -> their features, ``(rows, views, width)``, in chunks.
FeatureFn = Callable[[Tensor], Iterable[Tensor]]

_DIMENSIONS, _ALL_DIMENSIONS = 128, 256
FINE_POWER = 6
_FITTED = 8192  # The axes come from a sample, so that memory holds only the short vectors.
_BLOCK = 256  # points whose products with all the others are held at once


class Graph:
    """Edges weigh cosine³ and go both ways. A node is a place in ``rows``.

    The search for neighbours runs on ``device``. Everything else is on the CPU.
    """

    features_of: FeatureFn  # that its points came from

    def __init__(self, rows: Tensor, points: Tensor, device: torch.device | str = "cpu") -> None:
        self.rows, self._device, self._all_points = rows, device, points
        self.points = functional.normalize(points[:, :_DIMENSIONS])

    @classmethod
    def of(cls, features_of: FeatureFn, rows: Tensor, device: torch.device | str = "cpu") -> Self:
        """The graph of these images, in the order of their positions. It reads no label."""
        rows = rows.sort().values
        graph = cls(rows.cpu(), whitened_points(features_of, rows), device)
        graph.features_of = features_of
        return graph

    @cached_property
    def edges(self) -> "Edges":
        """Its edges, found when they are first needed."""
        return Edges(*self._search(self.points, NEIGHBOURS))

    @cached_property
    def fine(self) -> "tuple[Tensor, Edges]":
        """Points with all their axes, and edges that favour the very nearest, for small classes."""
        return self._all_points, Edges(*self._search(self._all_points, NEIGHBOURS), FINE_POWER)

    def nodes(self, rows: Tensor) -> Tensor:
        """The nodes of the images at these positions."""
        return torch.searchsorted(self.rows, rows)

    def nearest_rows(self, count: int) -> Tensor:
        """The positions of each node's ``count`` nearest images."""
        found = self.edges.found if count <= NEIGHBOURS else self._search(self.points, count)[1]
        return self.rows[found[:, :count]]

    def _search(self, points: Tensor, count: int) -> tuple[Tensor, Tensor]:
        cosines, found = nearest(points.to(self._device), count)
        return cosines.cpu(), found.cpu()


class Edges:
    """The matrix S = D^−½ W D^−½ of Zhou et al. (2004), from each node's nearest."""

    def __init__(self, cosines: Tensor, found: Tensor, power: int = 3) -> None:
        self.cosines, self.found = cosines, found
        starts = torch.arange(len(found), device=found.device).repeat_interleave(found.shape[1])
        starts, ends = torch.cat([starts, found.flatten()]), torch.cat([found.flatten(), starts])
        weights = cosines.clamp(min=0).pow(power).flatten().repeat(2)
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

    def averaged(self, values: Tensor, reach: float) -> Tensor:
        """Each node's value, which is not negative, as a weighted mean of those around it."""
        weighted = torch.stack([values, torch.ones_like(values)], 1) * self.root_degrees[:, None]
        sums, weights = self.spread(weighted, reach).unbind(1)
        return (sums / weights).where(self.root_degrees > 1e-5, values)

    def diffused(self, points: Tensor, steps: int) -> Tensor:
        """Unit vectors, each moved toward those around it."""
        for _ in range(steps):
            points = (points + self.step(points)) / 2
        return functional.normalize(points)

    def smoothed(self, probabilities: Tensor, reach: float) -> Tensor:
        """Each node's distribution, mixed with those around it."""
        return functional.normalize(self.spread(probabilities, reach), p=1, eps=1e-30)


class Projection(NamedTuple):
    """From features to unit vectors along their main axes, the strongest first."""

    mean: Tensor
    axes: Tensor

    @classmethod
    def of(cls, sample: Tensor) -> "Projection":
        standardised = Standardiser.of(sample)
        count = min(_ALL_DIMENSIONS, *sample.shape)
        _, spreads, axes = torch.svd_lowrank(standardised(sample), q=count, niter=3)
        # Half way to full whitening, which would give noise the weight of signal.
        axes = axes / spreads.clamp(min=1e-4 * float(spreads[0]) + 1e-20).sqrt()
        return cls(standardised.mean, axes / standardised.deviation[:, None])

    def __call__(self, features: Tensor) -> Tensor:
        return functional.normalize((features - self.mean) @ self.axes)


def whitened_points(features_of: FeatureFn, rows: Tensor) -> Tensor:
    """``rows`` under the ``Projection`` of their features, on the CPU, averaged over the views."""
    order = torch.randperm(len(rows)).to(rows.device)
    fitted, rest = rows[order[:_FITTED]], rows[order[_FITTED:]]
    sample = torch.cat([chunk.mean(1).cpu() for chunk in features_of(fitted)])
    projected = Projection.of(sample)
    others = (projected(chunk.mean(1).cpu()) for chunk in (features_of(rest) if len(rest) else ()))
    return torch.cat([projected(sample), *others])[order.argsort().cpu()]


def nearest(points: Tensor, count: int) -> tuple[Tensor, Tensor]:
    """The dot products and positions of each unit vector's ``count`` nearest, itself left out.

    Where there are too few others, the point itself makes up the number, with a product of 0.
    """
    products = points.new_zeros(len(points), count)
    found = torch.arange(len(points), device=points.device)[:, None].repeat(1, count)
    most = min(count, len(points) - 1)
    # One buffer for all blocks: on a CPU, fresh pages add half to the time of the products.
    buffer = points.new_empty(_BLOCK, len(points))
    for start in range(0, len(points), _BLOCK):
        rows = slice(start, start + _BLOCK)
        block = torch.mm(points[rows], points.T, out=buffer[: len(points) - start])
        block.diagonal(start).fill_(-torch.inf)
        products[rows, :most], found[rows, :most] = block.topk(most)
    return products, found
