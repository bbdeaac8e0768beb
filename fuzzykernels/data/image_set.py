"""The form in which every source hands its images to the trainers."""

import hashlib
import json
import re
from collections.abc import Iterable
from dataclasses import dataclass, field, fields, replace
from enum import Enum, IntEnum, auto
from functools import cached_property, lru_cache
from itertools import chain
from typing import Any

import torch
from torch import Tensor

from fuzzykernels.data.record import Facts, Votes
from fuzzykernels.data.store import ImageStore

UNKNOWN = -1
_FINGERPRINT_VERSION = "2-"


class Source(Enum):
    """How data is stored, which decides how it is read and nothing else."""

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
    EXCLUDED = 5  # Training on it, or scoring it, would leak.

    def __str__(self) -> str:
        return self.name.lower()


_SPLIT_NAMES = {
    Split.TRAIN: "train(ing)?|trainval",
    Split.VAL: "val(id|idation)?|dev|publictest",
    Split.UNLABELED: "unlabell?ed",
    Split.TEST: "(private)?test(ing)?|eval(uation)?",
    Split.HOLDOUT: "h[oe]ldout",
    Split.EXCLUDED: "excluded",
}
_SPLIT = re.compile(
    f"(?:{'|'.join(f'(?P<{s}>{n})' for s, n in _SPLIT_NAMES.items())})(?:set|data|images)?"
)


@lru_cache(maxsize=256)  # A table asks for each of its rows.
def split_named(text: str) -> Split | None:
    """The split that a cell or a folder's name stands for."""
    found = _SPLIT.fullmatch(re.sub(r"[\W_]", "", text).lower())
    return found and Split[str(found.lastgroup).upper()]


@dataclass(frozen=True)
class ImageSet:
    """Equally sized images with their record, and the splits and labels that follow from it."""

    images: ImageStore
    names: tuple[str, ...]
    classes: tuple[str, ...]
    splits: Tensor  # a Split for each image
    truth: Tensor  # the class that people gave, or UNKNOWN
    labels: Tensor  # the class that training may read, which may be a machine's, or UNKNOWN
    cast: Votes | None = None  # people's votes. With None, ``truth`` is one for each image.
    # Boolean. Left out, no image has votes without being certain, and none is known to a model.
    fuzzy: Tensor = field(default_factory=lambda: torch.zeros(0, dtype=torch.bool))
    learnt: Tensor = field(default_factory=lambda: torch.zeros(0, dtype=torch.bool))
    facts: dict[int, Facts] = field(default_factory=dict)
    groups: Tensor | None = None  # one number for the copies of an image, and for a group
    intensity_range: tuple[float, float] | None = None  # that deep images were scaled from
    skipped: dict[str, str] = field(default_factory=dict)  # why each file was left out
    is_soft: bool = False  # whether training reads the labelled images' votes
    scores_unlabelled: bool = True  # whether the classes of that split are there to be scored
    scoring: str | None = None  # the setting of that name, once the splits are complete
    as_read: str = ""  # the fingerprint before a run drew its splits
    inherited: list[list[str]] = field(default_factory=list)  # what earlier runs have learnt
    before_records: bool = False  # as in ``DataOptions``

    def __post_init__(self) -> None:
        for name in ("fuzzy", "learnt"):
            if not len(getattr(self, name)):
                object.__setattr__(self, name, torch.zeros(len(self.splits), dtype=torch.bool))

    @cached_property
    def votes(self) -> Tensor | None:
        """``(images, classes)``: counts, or a distribution."""
        return self.cast.counts(len(self.names), len(self.classes)) if self.cast else None

    @property
    def sides(self) -> Tensor:
        """Images with the same number stay on one side of every split."""
        return torch.arange(len(self.splits)) if self.groups is None else self.groups

    def subset(self, rows: list[int]) -> "ImageSet":
        """The images at ``rows`` alone."""
        values = {each.name: getattr(self, each.name) for each in fields(self)}
        tensors: dict[str, Any] = {
            name: each[rows] for name, each in values.items() if isinstance(each, Tensor)
        }
        return replace(
            self,
            images=self.images.reordered(rows),
            names=tuple(self.names[row] for row in rows),
            facts={new: self.facts[old] for new, old in enumerate(rows) if old in self.facts},
            cast=self.cast and self.votes_on(torch.tensor(rows)),
            **tensors,
        )

    def moved(self, images: Tensor, split: Split) -> "ImageSet":
        """With the images of a mask in a split that does not train."""
        splits, labels = (
            self.splits.masked_fill(images, split),
            self.labels.masked_fill(images, UNKNOWN),
        )
        return replace(self, splits=splits, labels=labels)

    def within(self, *splits: Split) -> Tensor:
        """A mask of the images in any of ``splits``."""
        return torch.isin(self.splits, torch.tensor(splits))

    def where(self, *facts: str) -> Tensor:
        """A mask of the images of which any of these ``Facts`` holds."""
        rows = [row for row, each in self.facts.items() if any(getattr(each, n) for n in facts)]
        return torch.zeros_like(self.fuzzy).index_fill(0, torch.tensor(rows).long(), True)

    def beside(self, images: Tensor) -> Tensor:
        """The images of a mask, with their copies and their groups."""
        return torch.isin(self.sides, self.sides[images])

    def rows(self, *splits: Split) -> Tensor:
        """Positions of the images in any of ``splits``."""
        return self.within(*splits).nonzero().flatten()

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
        if self.cast is None:
            return Votes.anonymous(self.targets(rows))
        return self.cast.on(rows, len(self.names))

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
