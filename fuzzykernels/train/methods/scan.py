"""SCAN (Van Gansbeke et al.): cluster each image with its neighbours. Labels name the clusters."""

import math
from typing import Any

import torch
from torch import Tensor, nn

from fuzzykernels.train.config.settings import Settings, Setup
from fuzzykernels.train.graph.points import FeatureFn
from fuzzykernels.train.methods.base import Epoch, Forward, GraphFn, Method, Phase, TrainingData
from fuzzykernels.train.methods.parts import scan_losses
from fuzzykernels.train.models.network import Network
from fuzzykernels.train.models.prediction import choose

_PRETEXT, _SELF_LABELLING = "pretext", "self-labelling"
_NEIGHBOURS = 20
_PROJECTION = 128
_SELF_LABELLING_RATE = 0.1  # Confident rows have little to say, and a new Adam takes full steps.


class Scan(Method, name="scan"):
    """The normal head's outputs are clusters, until ``result`` puts them in the classes' order."""

    reads_strong_views = True
    neighbours: Tensor

    def __init__(self, data: TrainingData, settings: Settings) -> None:
        super().__init__(data, settings)
        # In a small data set, more than half of an average class would reach into the others.
        count = max(min(_NEIGHBOURS, len(data.everything) // (2 * data.classes)), 1)
        self.register_buffer("neighbours", data.labels.new_zeros(len(data.labels), count))

    @classmethod
    def defaults(cls, setup: Setup) -> dict[str, Any]:
        return super().defaults(setup) | {"epochs": 20 if setup.pretrained else 12}

    def attach(self, network: Network) -> None:
        if not self.settings.pretrained:
            width = network.heads.in_features
            self.projection = nn.Sequential(
                nn.Linear(width, _PROJECTION), nn.ReLU(), nn.Linear(_PROJECTION, _PROJECTION)
            )

    def phases(self) -> list[Phase]:
        epochs, rate = self.epochs, self.learning_rate
        pretext = [] if self.settings.pretrained else [Phase(_PRETEXT, epochs, rate)]
        last = Phase(_SELF_LABELLING, math.ceil(epochs / 3), rate * _SELF_LABELLING_RATE)
        return [*pretext, *super().phases(), last]

    def start_phase(self, epoch: Epoch, graph_of: GraphFn) -> None:
        if epoch.phase.name == "main":
            graph, found = graph_of(), self.neighbours
            found[graph.rows] = graph.nearest_rows(found.shape[1]).to(found.device)

    def batches(self, epoch: Epoch) -> Tensor:
        return self.shuffled_batches(self.data.everything, epoch)

    def draw(self, rows: Tensor, epoch: Epoch) -> Tensor:
        if epoch.phase.name != "main":
            return rows
        others = self.neighbours[rows, torch.randint_like(rows, self.neighbours.shape[1])]
        return torch.stack([rows, others])

    def loss(self, forward: Forward, batch: Tensor, epoch: Epoch, step: int) -> dict[str, Tensor]:
        shard, rows = self.shard, self.batch_size
        if epoch.phase.name == _PRETEXT:
            views = self.projection(forward.hidden(batch, strong=batch)).unflatten(0, (2, -1))
            # Every other image is a negative, so here alone do rows cross between processes.
            views = shard.gathered(views.transpose(0, 1), rows).transpose(0, 1)
            return scan_losses.contrastive(views.flatten(0, 1))
        if epoch.phase.name == _SELF_LABELLING:
            weak, strong = forward(batch, strong=batch).normal[:, 0].chunk(2)
            return scan_losses.self_labelling(weak, strong, shard, rows)
        anchor, neighbour = forward(batch[0], strong=batch[1]).normal[:, 0].chunk(2)
        return scan_losses.clustering(anchor, neighbour, shard, rows)

    @torch.no_grad()
    def result(self, network: Network, features_of: FeatureFn) -> Network:
        """A copy, so that the labels leave no trace in what goes on training."""
        from fuzzykernels.train.metrics.scores import matched_clusters  # It needs the train extra.

        labelled = self.data.labelled
        assigned = choose(network, features_of(labelled)).normal.output[:, 0]
        order = matched_clusters(assigned, self.data.labels[labelled].cpu(), self.data.classes)
        named = network.copy_onto(network.backbone)
        for parameter in named.heads.parameters():
            parameter.copy_(parameter[order])
        return named
