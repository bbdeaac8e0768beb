"""Targets from the neighbour graph, and how an ensemble's targets are smoothed and aligned."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn import functional

from fuzzykernels.graph.neighbours import NEIGHBOURS, Edges, Graph
from fuzzykernels.graph.propagation import refined
from fuzzykernels.options import option
from fuzzykernels.trainer.methods.base import TrainingData
from fuzzykernels.trainer.settings import Settings

_ALIGNING_ROUNDS = 10
_SMALLEST = 1e-30


@dataclass(frozen=True, kw_only=True)
class PropagationSettings(Settings):
    propagation_weight: float = option(
        float, "weight of labels that spread over the graph of similar images", limits=(0, 1000)
    )


class Teacher(nn.Module):
    """A module, so that its targets go into the checkpoint. A row of zeros teaches nothing."""

    targets: Tensor

    def __init__(self, data: TrainingData) -> None:
        super().__init__()
        self._data, rows = data, torch.arange(len(data.labels), device=data.labels.device)
        self.register_buffer("targets", data.known(rows))

    def learn(self, graph: Graph, spread: Callable[[Graph, Tensor], Tensor] = refined) -> Tensor:
        """Set the targets, and return those of the graph's nodes."""
        rows = graph.rows.to(self.targets.device)
        found = spread(graph, self._data.known(rows).cpu())
        self.targets[rows] = found.to(self.targets.device)
        return found


class Smoother(nn.Module):
    """A module, so that the graph's edges go into the checkpoint."""

    cosines: Tensor
    found: Tensor

    def __init__(self, data: TrainingData) -> None:
        super().__init__()
        self._data, self._rows = data, data.everything.sort().values
        self.register_buffer("found", self._rows.new_zeros(len(self._rows), NEIGHBOURS))
        self.register_buffer("cosines", self.found.float())

    def learn(self, graph: Graph) -> None:
        """Keep the edges of the training images' graph."""
        self.cosines.copy_(graph.edges.cosines)
        self.found.copy_(graph.edges.found)

    def sharpened(self, targets: Tensor, reach: float) -> Tensor:
        """Every image's ``targets``, mixed with its neighbours' and their labels, then squared."""
        known = self._data.known(self._rows)
        own = known.where(known.any(1, keepdim=True), targets[self._rows])
        smooth = Edges(self.cosines.cpu(), self.found.cpu()).smoothed(own.cpu(), reach)
        sharp = functional.normalize(smooth.square().clamp(min=_SMALLEST), p=1, eps=_SMALLEST)
        return targets.index_put((self._rows,), sharp.to(targets.device))


def describe(targets: Tensor, before: Tensor) -> dict[str, float]:
    """Figures for the history. ``before`` has the same images' targets an epoch earlier."""
    top = targets.argmax(1)
    shares = top.bincount(minlength=targets.shape[1]) / len(top)
    return {
        "target_entropy": float(torch.special.entr(targets).sum(1).mean()),
        "target_balance": float(torch.special.entr(shares).sum()) / math.log(len(shares)),
        "target_largest_share": float(shares.max()),
        "target_changed": float((top != before.argmax(1)).float().mean()),
    }


def aligned(targets: Tensor, prior: Tensor) -> Tensor:
    """``targets`` with each class rescaled until their mean nears ``prior`` (Sinkhorn's steps)."""
    targets = targets.clamp(min=_SMALLEST)
    for _ in range(_ALIGNING_ROUNDS):
        targets = (targets / targets.mean(0) * prior).clamp(min=_SMALLEST)
        targets /= targets.sum(1, keepdim=True)
    return targets
