"""What the loop asks of a method."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import ClassVar

from torch import Tensor, nn

from fuzzykernels.train.network import Logits
from fuzzykernels.train.settings import Settings

# Image positions -> the logits of a fresh random view of each.
Forward = Callable[[Tensor], Logits]


@dataclass(frozen=True)
class TrainingData:
    """All that a method may know. The classes of scored images are not in it."""

    labels: Tensor  # of every image; negative where training may not read one
    labelled: Tensor  # positions of the images that train with a label
    unlabelled: Tensor  # and of those that train without
    classes: int


@dataclass(frozen=True)
class Phase:
    """A stretch of epochs with one optimiser."""

    name: str
    epochs: int
    learning_rate: float
    frozen: bool = False  # only what follows the backbone trains


@dataclass(frozen=True)
class Epoch:
    """Where a run stands. Both counts start at 0."""

    phase: Phase
    in_phase: int
    in_run: int


class Method(nn.Module, ABC):
    """How to build a batch and compute its loss. The ``state_dict`` goes into the checkpoint."""

    default_epochs: ClassVar[int]
    normal_heads: ClassVar[int] = 1
    cluster_heads: ClassVar[int] = 0
    adam_betas: ClassVar[tuple[float, float]] = (0.9, 0.99)
    scores_lowest_loss_epoch: ClassVar[bool] = False

    def __init__(self, data: TrainingData, settings: Settings) -> None:
        super().__init__()
        self.data = data
        self.settings = settings
        self.epochs = settings.epochs or self.default_epochs

    @abstractmethod
    def phases(self) -> list[Phase]:
        """In order. The one that ``--epochs`` measures is called "main"."""

    @abstractmethod
    def weights(self, epoch: Epoch) -> dict[str, float]:
        """The loss weights of an epoch, by their names in the history."""

    @abstractmethod
    def batches(self, epoch: Epoch) -> Tensor:
        """Image positions for a whole epoch. The first dimension is the step."""

    @abstractmethod
    def loss(self, forward: Forward, batch: Tensor, epoch: Epoch, step: int) -> dict[str, Tensor]:
        """Scalars for the history. The one called "loss" is minimised."""
