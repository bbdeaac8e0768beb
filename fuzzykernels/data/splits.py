"""Seeded choices: the validation split, the scored split, and which labels to keep."""

from dataclasses import replace

import torch
from torch import Tensor

from fuzzykernels.data.image_set import UNKNOWN, ImageSet, Split
from fuzzykernels.errors import UserError

_HELD_SHARE = 0.1
_HELD_PER_CLASS = 200  # Validation runs every epoch, so it stays small.


def scored_split(data: ImageSet) -> Split:
    """Test; else unlabeled, if its classes are known; else the hold-out."""
    candidates = (
        split for split in (Split.TEST, Split.UNLABELED) if len(data.scorable_rows(split))
    )
    return next(candidates, Split.HOLDOUT)


def complete_splits(data: ImageSet, seed: int) -> ImageSet:
    """Take the scored and validation splits from the training images, where they are missing."""
    generator = torch.Generator().manual_seed(seed)
    for split in (scored_split(data), Split.VAL):
        if len(data.scorable_rows(split)):
            continue
        held = torch.cat([rows[: _held(len(rows))] for rows in _shuffled_classes(data, generator)])
        if not len(held):
            raise UserError(
                f"too few images to set a {split} split aside; give some class at least three"
            )
        data = replace(
            data,
            splits=data.splits.index_fill(0, held, split),
            labels=data.labels.index_fill(0, held, UNKNOWN),
        )
    return data


def keep_labels(data: ImageSet, count: int, seed: int) -> ImageSet:
    """Hide all training labels but ``count``, as evenly over the classes as their sizes allow."""
    by_class = _shuffled_classes(data, torch.Generator().manual_seed(seed))
    rows = torch.cat(by_class)
    if not len(data.classes) <= count <= len(rows):
        raise UserError(
            f"--labeled is {count}, but must lie between the number of classes "
            f"({len(data.classes)}) and of labelled training images ({len(rows)})"
        )
    turn = torch.cat([torch.arange(len(members)) for members in by_class])
    hidden = rows[turn.argsort(stable=True)[count:]]
    return replace(data, labels=data.labels.index_fill(0, hidden, UNKNOWN))


def _held(available: int) -> int:
    """How many of a class's images to set aside. Its last one always stays."""
    return min(max(1, round(available * _HELD_SHARE)), _HELD_PER_CLASS, max(available - 1, 0))


def _shuffled_classes(data: ImageSet, generator: torch.Generator) -> list[Tensor]:
    order = torch.randperm(len(data.labels), generator=generator)
    labels = data.labels[order]
    return [order[labels == number] for number in range(len(data.classes))]
