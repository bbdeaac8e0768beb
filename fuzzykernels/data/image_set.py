"""The form in which every source hands its images to the trainers."""

import hashlib
import json
from dataclasses import dataclass
from enum import IntEnum

import torch
from torch import Tensor

from fuzzykernels.errors import UserError

UNKNOWN = -1
MAX_BYTES = 4 * 2**30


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

    images: Tensor  # uint8, (images, channels, height, width)
    names: tuple[str, ...]
    classes: tuple[str, ...]
    splits: Tensor  # a Split for each image
    truth: Tensor  # the class that an image is scored against, or UNKNOWN
    labels: Tensor  # the class that training may read, or UNKNOWN

    def rows(self, *splits: Split) -> Tensor:
        """Positions of the images in any of ``splits``."""
        return torch.isin(self.splits, torch.tensor(splits)).nonzero().flatten()

    def scorable_rows(self, split: Split) -> Tensor:
        """Positions of the images in ``split`` whose class is known."""
        rows = self.rows(split)
        return rows[self.truth[rows] != UNKNOWN]

    def fingerprint(self) -> str:
        """A digest of all that training and validation read. Stored runs depend on its value."""
        digest = hashlib.sha256(json.dumps([self.classes, self.images.shape]).encode())
        for tensor in (self.images, self.splits, self.labels, self.truth[self.rows(Split.VAL)]):
            digest.update(tensor.contiguous().numpy().data)
        return digest.hexdigest()


def training_labels(truth: Tensor, splits: Tensor) -> Tensor:
    """``truth`` with everything outside the training split hidden."""
    return truth.where(splits == Split.TRAIN, UNKNOWN)


def check_fits_in_memory(source: str, size: int) -> None:
    """Refuse ``size`` bytes of pixels if they are past the limit, before any is read."""
    if size > MAX_BYTES:
        raise UserError(
            f"{source} would take {size / 2**30:.1f} GiB in memory, and the limit is "
            f"{MAX_BYTES / 2**30:.0f} GiB; use fewer or smaller images"
        )
