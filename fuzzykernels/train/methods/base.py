"""What the loop asks of a method."""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, ClassVar, Protocol

import torch
from torch import Tensor, nn
from torch.nn import functional

from fuzzykernels import backends
from fuzzykernels.train.config.settings import Settings
from fuzzykernels.train.distributed.shard import ALONE, Share
from fuzzykernels.train.features.neighbours import Describe
from fuzzykernels.train.methods.parts.sampling import cycle
from fuzzykernels.train.models.network import Logits, Network

_DECAY_SHARE = 0.4  # of a phase, at its end, over which the learning rate falls to 0
_MIN_STEPS = 20  # an epoch, so that having few images does not also mean taking few steps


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
    share: Share = ALONE  # this process's, of each batch

    @property
    def everything(self) -> Tensor:
        """Positions of all the images that train."""
        return torch.cat([self.labelled, self.unlabelled])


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


class Method(nn.Module, ABC):
    """How to build a batch and compute its loss.

    The ``state_dict`` goes into the checkpoint, and any parameters train with the network's.

    A GPU replays ``draw``, ``loss`` and ``end_step`` as a graph. Within a phase they must therefore
    read no tensor's value, keep their shapes, and change state only in place.
    """

    normal_heads: ClassVar[int] = 1
    cluster_heads: ClassVar[int] = 0
    adam_betas: ClassVar[tuple[float, float]] = (0.9, 0.99)
    scores_lowest_loss_epoch: ClassVar[bool] = False
    reads_strong_views: ClassVar[bool] = False

    def __init__(self, data: TrainingData, settings: Settings) -> None:
        super().__init__()
        assert settings.epochs and settings.learning_rate and settings.batch_size
        self.data, self.share = data, data.share
        self.settings = settings
        self.epochs, self.learning_rate = settings.epochs, settings.learning_rate
        self.batch_size = settings.batch_size
        self.served: set[str] = set()  # the backends that have computed its losses
        self._held_weight: Tensor | None = None

    @classmethod
    def defaults(cls, settings: Settings, classes: int) -> dict[str, Any]:
        """Values for the settings that it reads. The backbone and the preset are settled."""
        return {"epochs": 30, "learning_rate": 3e-3, "batch_size": 130}

    def attach(self, network: Network) -> None:
        """A chance to build modules of its own that fit the untrained network."""

    def phases(self) -> list[Phase]:
        """In order. The one that ``--epochs`` measures is called "main"."""
        return [Phase("main", self.epochs, self.learning_rate)]

    def start_phase(self, epoch: Epoch, describe: Describe) -> None:
        """A chance to look at the images' features. What it finds belongs in the state."""

    def end_step(self, network: Network, epoch: Epoch) -> None:
        """A chance to follow the weights that the optimiser has just changed."""

    def end_epoch(self, epoch: Epoch) -> dict[str, float]:
        """A chance to update the state. What it returns goes into the history."""
        return {}

    def result(self, network: Network, describe: Describe) -> Network:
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
        """Within this, ``weight`` is ``tensor``, which can change under a graph."""
        self._held_weight = tensor
        try:
            yield
        finally:
            self._held_weight = None

    def fused(self, loss: str, logits: Tensor) -> dict[str, Any]:
        """The ``backend`` and ``group`` for a loss of this package, by its name."""
        backend = backends.choose(self.settings.backend, loss, logits, logits.shape[-1])
        self.served.add(backend)
        return {"backend": backend, "group": self.share.group}

    def mean_cross_entropy(self, logits: Tensor, labels: Tensor, rows: int) -> Tensor:
        """Over the ``rows`` that all processes have together."""
        return self.share.mean(functional.cross_entropy(logits, labels, reduction="none"), rows)

    def kinds_of_step(self) -> int:
        """``loss`` reads ``step`` only as its remainder by this."""
        return 1

    def fewest_rows(self) -> int:
        """The fewest images that a step passes through the network."""
        return self.batch_size

    def steps(self, epoch: Epoch) -> int:
        """The number of batches in an epoch."""
        images = len(self.data.labelled) + len(self.data.unlabelled)
        return self.settings.steps or max(math.ceil(images / self.batch_size), _MIN_STEPS)

    def in_turn(self, rows: Tensor, epoch: Epoch) -> Tensor:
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
        """Scalars of the whole batch, from this process's share. "loss" is minimised."""
