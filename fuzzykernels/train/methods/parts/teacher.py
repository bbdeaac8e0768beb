"""Soft targets for every training image, from labels that spread over the neighbour graph."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from fuzzykernels.options import option
from fuzzykernels.train.config.settings import Settings
from fuzzykernels.train.graph.neighbours import Graph
from fuzzykernels.train.graph.propagation import refined
from fuzzykernels.train.methods.base import TrainingData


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
