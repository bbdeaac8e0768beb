"""The form in which every source hands its images to the trainers."""

import hashlib
import json
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from enum import Enum, IntEnum, auto
from itertools import chain
from typing import Any

import torch
from torch import Tensor

from fuzzykernels.data.labels.provenance import Provenance
from fuzzykernels.data.labels.votes import Votes
from fuzzykernels.data.store import ImageStore

UNKNOWN = -1
SUFFIXES = (".png", ".jpg", ".jpeg", ".tif", ".tiff", ".bmp", ".webp")  # of image files
_FINGERPRINT_VERSION = "2-"


class Source(Enum):
    """The kinds of data, each of which has its own default backbone and augmentation."""

    GENERATED = auto()
    IDX = auto()
    IMAGE_FOLDER = auto()
    CIFAR10 = auto()
    STL10 = auto()
    FEATURES = auto()


class Split(IntEnum):
    """What an image is for. Only TRAIN and UNLABELED images are trained on."""

    TRAIN = 0
    VAL = 1
    UNLABELED = 2
    TEST = 3
    HOLDOUT = 4

    def __str__(self) -> str:
        return self.name.lower()


@dataclass(frozen=True)
class ImageSet:
    """Equally sized images with what is known of each."""

    images: ImageStore
    names: tuple[str, ...]
    classes: tuple[str, ...]
    splits: Tensor  # a Split for each image
    truth: Tensor  # the class that an image is scored against, or UNKNOWN
    labels: Tensor  # the class that training may read, or UNKNOWN
    votes: Tensor | None = None  # float32 (images, classes): counts, or a distribution
    # bool: has votes but is not certain. Left out, no image is.
    fuzzy: Tensor = field(default_factory=lambda: torch.zeros(0, dtype=torch.bool))
    groups: Tensor | None = None  # images with the same number stay in one split
    provenance: dict[int, Provenance] = field(default_factory=dict)  # by row, where it is known
    intensity_range: tuple[float, float] | None = None  # that deep images were scaled from
    skipped: dict[str, str] = field(default_factory=dict)  # why each file was left out
    named_votes: Votes | None = None  # ``votes`` one by one, if any annotator is named
    is_soft: bool = False  # whether training reads the labelled images' votes
    scoring: str | None = None  # the setting of that name, once the splits are complete

    def __post_init__(self) -> None:
        if not len(self.fuzzy):
            object.__setattr__(self, "fuzzy", torch.zeros(len(self.names), dtype=torch.bool))

    def subset(self, rows: list[int]) -> "ImageSet":
        """The images at ``rows`` alone."""
        known = self.provenance
        tensors: dict[str, Any] = {
            name: each[rows] for name, each in vars(self).items() if isinstance(each, Tensor)
        }
        return replace(
            self,
            images=self.images.reordered(rows),
            names=tuple(self.names[row] for row in rows),
            provenance={new: known[old] for new, old in enumerate(rows) if old in known},
            named_votes=self.named_votes and self.votes_on(torch.tensor(rows)),
            **tensors,
        )

    def rows(self, *splits: Split) -> Tensor:
        """Positions of the images in any of ``splits``."""
        return torch.isin(self.splits, torch.tensor(splits)).nonzero().flatten()

    def scorable_rows(self, split: Split) -> Tensor:
        """Positions of the images in ``split`` whose class is known."""
        rows = self.rows(split)
        return rows[self.truth[rows] != UNKNOWN]

    def labelled_rows(self) -> Tensor:
        """Positions of the images whose class training may read."""
        return (self.labels != UNKNOWN).nonzero().flatten()

    def targets(self, rows: Tensor) -> Tensor:
        """``(rows, classes)``: each image's class as a distribution, and zeros for none."""
        return (self.truth[rows, None] == torch.arange(len(self.classes))).float()

    def votes_on(self, rows: Tensor) -> Votes:
        """With those images numbered in that order. A folder's class is one anonymous vote."""
        if self.named_votes is not None:
            return self.named_votes.on(rows, len(self.names))
        return Votes.anonymous(self.targets(rows) if self.votes is None else self.votes[rows])

    def counts(self, row: int) -> dict[str, float]:
        """An image's votes by class. A folder's class is one vote."""
        votes = self.targets(torch.tensor([row]))[0] if self.votes is None else self.votes[row]
        pairs = zip(self.classes, votes.tolist(), strict=True)
        return {name: int(n) if n.is_integer() else round(n, 6) for name, n in pairs if n}

    def counts_as_json(self, row: int) -> str:
        """For the column ``people_voted``."""
        return json.dumps(self.counts(row), ensure_ascii=False)

    def labelled_classes(self) -> int:
        """How many classes training has a label of."""
        return len(self.labels[self.labels != UNKNOWN].unique())

    def fingerprint(self) -> str:
        """A digest of all that training and validation read. Stored runs depend on its value."""
        return _FINGERPRINT_VERSION + self._digest([self.images.digest.encode()])

    def has_fingerprint(self, stored: str) -> bool:
        """Whether a run stored that for this data. One with no version is over the pixels."""
        if stored.startswith(_FINGERPRINT_VERSION):
            return stored == self.fingerprint()
        return stored == self._digest(batch.numpy().data for batch in self.images.batches())

    def _digest(self, images: Iterable[bytes | memoryview]) -> str:
        digest = hashlib.sha256(json.dumps([self.classes, self.images.shape]).encode())
        tensors = [self.splits, self.labels, self.truth[self.rows(Split.VAL)]]
        if self.is_soft:
            votes = self.votes_on(self.rows(Split.TRAIN, Split.VAL))
            tensors += [votes.rows, votes.voters, votes.labels, votes.weights]
        for part in chain(images, (tensor.contiguous().numpy().data for tensor in tensors)):
            digest.update(part)
        return digest.hexdigest()


def training_labels(truth: Tensor, splits: Tensor) -> Tensor:
    """``truth`` with everything outside the training split hidden."""
    return truth.where(splits == Split.TRAIN, UNKNOWN)
