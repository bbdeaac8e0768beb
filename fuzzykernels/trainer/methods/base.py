"""What the loop asks of a method."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Protocol

import torch
from torch import Tensor, nn
from torch.nn import functional

import fuzzykernels as fk
from fuzzykernels import backends
from fuzzykernels.graph.neighbours import FeatureFn, Graph
from fuzzykernels.graph.propagation import one_hot
from fuzzykernels.losses.dispatch import DECLARED
from fuzzykernels.trainer.distributed.shard import WHOLE_BATCH, BatchShard
from fuzzykernels.trainer.methods.sampling import cycle
from fuzzykernels.trainer.network import Logits, Network
from fuzzykernels.trainer.settings import Recipe, Settings
from fuzzykernels.votes.soft_labels import SoftLabels

_DECAY_SHARE = 0.4  # of a phase, at its end, over which the learning rate falls to 0
_FINETUNE_RATE = 0.1  # of the learning rate, which is set for layers that start at random
_SURE = 0.8
_MIN_STEPS = 20  # an epoch, so that having few images does not also mean taking few steps

GraphFn = Callable[[], Graph]  # of the images that train, as the backbone now sees them


class Forward(Protocol):
    """One pass over a fresh random view of each of ``rows``, then a strong one of ``strong``."""

    def __call__(
        self, rows: Tensor, strong: Tensor | None = None, network: Network | None = None
    ) -> Logits:
        """The logits of ``network``, or else of the one that trains."""

    def hidden(self, rows: Tensor, strong: Tensor | None = None) -> Tensor:
        """What the heads read."""


@dataclass(frozen=True)
class TrainingData:
    """All that a method may know. The classes of scored images are not in it."""

    labels: Tensor  # of every image; negative where training may not read one
    labelled: Tensor  # positions of the images that train with a label
    unlabelled: Tensor  # and of those that train without
    classes: int
    shard: BatchShard = WHOLE_BATCH  # this process's, of each batch
    soft: SoftLabels | None = None  # with ``--soft-labels``

    @property
    def everything(self) -> Tensor:
        """Positions of all the images that train."""
        return torch.cat([self.labelled, self.unlabelled])

    def known(self, rows: Tensor) -> Tensor:
        """``(rows, classes)``: each label as a distribution, and zeros for none."""
        if self.soft is not None:
            return self.soft.targets[rows]
        return one_hot(self.labels[rows], self.classes)

    def is_sure(self, rows: Tensor) -> Tensor:
        """Whether each has a label that holds it to one class."""
        return self.known(rows).amax(-1) >= _SURE


@dataclass(frozen=True)
class Phase:
    """A stretch of epochs with one optimiser."""

    name: str
    epochs: int
    learning_rate: float
    decays: bool = True
    frozen: bool = False  # only what follows the backbone trains

    def rate_at(self, epochs_done: float) -> float:
        """The learning rate, so far into the phase."""
        remaining = 1 - epochs_done / self.epochs
        return self.learning_rate * (min(remaining / _DECAY_SHARE, 1) if self.decays else 1)


@dataclass(frozen=True)
class Epoch:
    """Where a run stands. Both counts start at 0."""

    phase: Phase
    in_phase: int
    in_run: int


METHODS: dict[str, type["Method"]] = {}


class Method(nn.Module, Recipe, ABC):
    """How to build a batch and compute its loss. ``class Own(Method, name="own")`` names one.

    The ``state_dict`` goes into the checkpoint, and any parameters train with the network's.

    A GPU replays ``draw``, ``loss`` and ``end_step`` as a graph. Within a phase they must therefore
    read no tensor's value, keep their shapes, and change state only in place.
    """

    normal_heads: ClassVar[int] = 1
    cluster_heads: ClassVar[int] = 0
    clusters: int = 0  # of each of those
    adam_betas: ClassVar[tuple[float, float]] = (0.9, 0.99)
    scores_lowest_loss_epoch: ClassVar[bool] = False
    reads_strong_views: ClassVar[bool] = False
    learns_graph_targets = False  # If so, the run also scores them alone.

    def __init__(self, data: TrainingData, settings: Settings) -> None:
        super().__init__()
        self.data, self.shard = data, data.shard
        self.settings = settings
        self.soft = data.soft  # as a part of the state
        self.epochs, self.learning_rate = settings.epochs, settings.learning_rate
        self.batch_size = settings.batch_size
        self.served: set[str] = set()  # the backends that have computed its losses
        self._held_weight: Tensor | None = None

    def __init_subclass__(cls, name: str = "") -> None:
        if name:
            METHODS[name] = cls

    def attach(self, network: Network) -> None:
        """A chance to build modules of its own that fit the untrained network."""

    def phases(self) -> list[Phase]:
        """The phases in order. The one that ``--epochs`` measures is called "main"."""
        return [Phase("main", self.epochs, self.learning_rate)]

    def plan(self) -> list[Epoch]:
        """Every epoch of the run. A pretrained backbone is frozen, unless it is fine-tuned."""
        settings, paper = self.settings, self.published(self.settings)
        epochs: list[Epoch] = []
        for phase in self.phases():
            if settings.pretrained and not (settings.finetune and paper and paper.finetunes):
                if settings.finetune and phase.name == "main":
                    phase = replace(phase, learning_rate=phase.learning_rate * _FINETUNE_RATE)
                else:
                    phase = replace(phase, frozen=True)
            first = len(epochs)
            epochs += [Epoch(phase, number, first + number) for number in range(phase.epochs)]
        return epochs

    def start_phase(self, epoch: Epoch, graph_of: GraphFn) -> None:
        """A chance to look at which images are alike. What it finds belongs in the state."""

    def end_step(self, network: Network, epoch: Epoch) -> None:
        """A chance to follow the weights that the optimiser has just changed."""

    def end_epoch(self, epoch: Epoch) -> dict[str, float]:
        """A chance to update the state. What it returns goes into the history."""
        return {}

    def result(self, network: Network, features_of: FeatureFn) -> Network:
        """What to validate, and in the end to keep. It needs no backbone where that is frozen."""
        return network

    def weights(self, epoch: Epoch) -> dict[str, float]:
        """The loss weights of an epoch, by their names in the history."""
        return {}

    def weight(self, epoch: Epoch) -> float | Tensor:
        """The unsupervised weight, as ``loss`` must read it if it changes within a phase."""
        if self._held_weight is None:
            return self.weights(epoch)["unsupervised_weight"]
        return self._held_weight

    @contextmanager
    def reading_weight_from(self, tensor: Tensor) -> Iterator[None]:
        """A context in which ``weight`` is ``tensor``, which can change under a graph."""
        self._held_weight = tensor
        try:
            yield
        finally:
            self._held_weight = None

    def fused(self, loss: str, logits: Tensor) -> dict[str, Any]:
        """The ``backend`` and ``group`` for a loss of this package, by its name."""
        backend = self.settings.backend
        declared = next(each for each in DECLARED.values() if each.name == loss)
        self.served.add(backends.choose(backend, declared.call(logits)))
        return {"backend": backend, "group": self.shard.loss_group}

    def soft_cross_entropy(self, logits: Tensor, targets: Tensor) -> Tensor:
        """The mean over the rows of all processes, less those of zeros."""
        return fk.soft_cross_entropy(logits, targets, **self.fused("soft_cross_entropy", logits))

    def mean_cross_entropy(self, logits: Tensor, rows: Tensor, count: int) -> Tensor:
        """To the labels of ``rows``, of which all processes together have ``count``."""
        if self.soft is not None:
            return self.soft_cross_entropy(logits, self.data.known(rows))
        each = functional.cross_entropy(logits, self.data.labels[rows], reduction="none")
        return self.shard.mean(each, count)

    def compares_views(self) -> bool:
        """Whether a loss needs two ordinary views of one image to differ."""
        return False

    def kinds_of_step(self) -> int:
        """``loss`` reads ``step`` only as its remainder by this."""
        return 1

    def fewest_rows(self) -> int:
        """The fewest images that a step passes through the network."""
        return self.batch_size

    def rows_per_step(self) -> int:
        """The views that the largest step passes through the network, at least."""
        return self.batch_size

    def steps(self, epoch: Epoch) -> int:
        """The number of batches in an epoch."""
        images = len(self.data.labelled) + len(self.data.unlabelled)
        return self.settings.steps or max(math.ceil(images / self.batch_size), _MIN_STEPS)

    def shuffled_batches(self, rows: Tensor, epoch: Epoch) -> Tensor:
        """An epoch's batches of ``rows``, each of which has its turn before any repeats."""
        return cycle(rows, self.steps(epoch), self.batch_size, epoch.in_phase, self.settings.seed)

    @abstractmethod
    def batches(self, epoch: Epoch) -> Tensor:
        """``(steps, rows)``: the image positions of each step."""

    def draw(self, rows: Tensor, epoch: Epoch) -> Tensor:
        """What ``loss`` gets: one of ``batches``, stacked on any partners that are drawn for it."""
        return rows

    @abstractmethod
    def loss(self, forward: Forward, batch: Tensor, epoch: Epoch, step: int) -> dict[str, Tensor]:
        """Scalars of the whole batch, from this process's shard. "loss" is minimised."""
