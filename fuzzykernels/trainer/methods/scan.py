"""SCAN (Van Gansbeke et al.): cluster each image with its neighbours. Labels name the clusters."""

import math
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from fuzzykernels.graph.neighbours import FeatureFn
from fuzzykernels.trainer.distributed.shard import BatchShard
from fuzzykernels.trainer.methods.base import Epoch, Forward, GraphFn, Method, Phase, TrainingData
from fuzzykernels.trainer.network import Network
from fuzzykernels.trainer.prediction import choose, matched_clusters
from fuzzykernels.trainer.settings import Settings, Setup

_PRETEXT, _SELF_LABELLING = "pretext", "self-labelling"
_NEIGHBOURS = 20
_PROJECTION = 128
_SELF_LABELLING_RATE = 0.1  # Confident rows have little to say, and a new Adam takes full steps.
_TEMPERATURE = 0.1
_ENTROPY_WEIGHT = 5.0
_THRESHOLD = 0.99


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
            return contrastive(views.flatten(0, 1))
        if epoch.phase.name == _SELF_LABELLING:
            weak, strong = forward(batch, strong=batch).normal[:, 0].chunk(2)
            return self_labelling(weak, strong, shard, rows)
        anchor, neighbour = forward(batch[0], strong=batch[1]).normal[:, 0].chunk(2)
        return clustering(anchor, neighbour, shard, rows)

    @torch.no_grad()
    def result(self, network: Network, features_of: FeatureFn) -> Network:
        """A copy, so that the labels leave no trace in what goes on training."""
        labelled = self.data.labelled
        assigned = choose(network, features_of(labelled)).normal.output[:, 0]
        order = matched_clusters(assigned, self.data.labels[labelled].cpu(), self.data.classes)
        named = network.copy_onto(network.backbone)
        for parameter in named.heads.parameters():
            parameter.copy_(parameter[order])
        return named


def contrastive(projections: Tensor) -> dict[str, Tensor]:
    """SimCLR's: each row must pick out its other view, which lies half the rows away."""
    unit = functional.normalize(projections)
    own = torch.arange(len(unit), device=unit.device)
    similarity = (unit @ unit.T / _TEMPERATURE).masked_fill(own[:, None] == own, -torch.inf)
    loss = functional.cross_entropy(similarity, own.roll(len(unit) // 2))
    return {"loss": loss, "contrastive": loss}


def clustering(
    anchor: Tensor, neighbour: Tensor, shard: BatchShard, rows: int
) -> dict[str, Tensor]:
    """−mean ln⟨p, p′⟩ − 5 · H(mean p), from the logits of images and of their neighbours."""
    log_anchor = anchor.log_softmax(1)
    consistency = -shard.mean((log_anchor + neighbour.log_softmax(1)).logsumexp(1), rows)
    log_sums = shard.gathered(log_anchor.logsumexp(0, keepdim=True), shard.size).logsumexp(0)
    log_shares = log_sums.log_softmax(0)  # Finite even for an unused cluster.
    entropy = -(log_shares.exp() * log_shares).sum()
    return {
        "loss": consistency - _ENTROPY_WEIGHT * entropy,
        "consistency": consistency,
        "entropy": entropy,
    }


def self_labelling(weak: Tensor, strong: Tensor, shard: BatchShard, rows: int) -> dict[str, Tensor]:
    """Cross-entropy to the confident rows' clusters, each of which weighs the same. 0 for none."""
    confidence, guesses = weak.detach().softmax(1).max(1)
    confident = (confidence > _THRESHOLD).float()
    sizes = shard.total(weak.new_zeros(weak.shape[1]).index_add_(0, guesses, confident))
    weights = confident / sizes[guesses].clamp(min=1)
    losses = functional.cross_entropy(strong, guesses, reduction="none")
    loss = shard.total((weights * losses).sum()) / shard.total(weights.sum()).clamp(min=1)
    return {"loss": loss, "pseudo_cross_entropy": loss, "confident_share": sizes.sum() / rows}
