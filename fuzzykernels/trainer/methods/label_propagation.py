"""Label propagation (Zhou et al.), and a network that learns its answers for new images."""

from typing import Any

from torch import Tensor

from fuzzykernels.graph.neighbours import Graph
from fuzzykernels.graph.propagation import one_hot, propagated
from fuzzykernels.trainer.methods.base import Epoch, Forward, GraphFn, Method, TrainingData
from fuzzykernels.trainer.methods.graph_targets import Teacher
from fuzzykernels.trainer.settings import Settings, Setup


class LabelPropagation(Method, name="label-propagation"):
    """Cross-entropy on every training image, to its label or else to its propagated class."""

    def __init__(self, data: TrainingData, settings: Settings) -> None:
        super().__init__(data, settings)
        self.teacher = Teacher(data)

    @classmethod
    def defaults(cls, setup: Setup) -> dict[str, Any]:
        return super().defaults(setup) | {"epochs": 15}

    def start_phase(self, epoch: Epoch, graph_of: GraphFn) -> None:
        self.teacher.learn(graph_of(), _propagated_classes)

    def batches(self, epoch: Epoch) -> Tensor:
        return self.shuffled_batches(self.data.everything, epoch)

    def loss(self, forward: Forward, batch: Tensor, epoch: Epoch, step: int) -> dict[str, Tensor]:
        loss = self.soft_cross_entropy(forward(batch).normal[:, 0], self.teacher.targets[batch])
        return {"loss": loss, "propagated_cross_entropy": loss}


def _propagated_classes(graph: Graph, known: Tensor) -> Tensor:
    top, classes = propagated(graph, known).max(1)
    found = one_hot(classes.where(top > 0, -1), known.shape[1])
    return known.where(known.any(1, keepdim=True), found)
