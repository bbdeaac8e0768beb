"""Seeded choices: the validation split, the scored split, and which labels to keep."""

from dataclasses import replace

import torch
from torch import Tensor

from fuzzykernels.data.groups import choose_groups
from fuzzykernels.data.image_set import UNKNOWN, ImageSet, Split
from fuzzykernels.errors import UserError

CROSS_VALIDATION = "cross-validation"
_FEW_PER_CLASS = 20
_HELD_SHARE = 0.1
_HELD_PER_CLASS = 200  # Validation runs every epoch, so it stays small.


def scored_split(data: ImageSet) -> Split | None:
    """Test; else unlabeled, if its classes are known; else the hold-out, if there is one."""
    # Votes part the certain images of a group from its fuzzy ones, so a score on those would leak.
    parted = data.votes is not None and data.groups is not None
    candidates = [Split.TEST, *[Split.UNLABELED] * (not parted), Split.HOLDOUT]
    return next((split for split in candidates if len(data.scorable_rows(split))), None)


def unscored_classes(data: ImageSet, split: str, rows: Tensor) -> str | None:
    """A warning, if the scored ``rows`` lack some of the classes."""
    present = set(data.truth[rows].tolist())
    if not (absent := [name for at, name in enumerate(data.classes) if at not in present]):
        return None
    return (
        f"the {split} split has images of only {len(present)} of the {len(data.classes)} classes, "
        f"so its scores say nothing of {', '.join(absent[:5])}{', ...' if absent[5:] else ''}"
    )


def default_scoring(data: ImageSet) -> str:
    """With few labels, each one that is set aside costs accuracy, and says little."""
    is_few = len(data.labelled_rows()) <= _FEW_PER_CLASS * data.labelled_classes()
    return CROSS_VALIDATION if is_few else "hold-out"


def complete_splits(data: ImageSet, seed: int, scoring: str | None = "hold-out") -> ImageSet:
    """Take the scored and validation splits from the training images, where they are missing."""
    data = replace(data, scoring=scoring or default_scoring(data)) if data.classes else data
    if not data.classes or data.scoring == CROSS_VALIDATION:
        return data
    generator = torch.Generator().manual_seed(seed)
    for split in (scored_split(data) or Split.HOLDOUT, Split.VAL):
        if len(data.scorable_rows(split)):
            continue
        draw = _draw_images if data.groups is None else _draw_groups
        held = draw(data, split, generator)
        data = replace(
            data,
            splits=data.splits.index_fill(0, held, split),
            labels=data.labels.index_fill(0, held, UNKNOWN),
        )
    return data


def folds(data: ImageSet, count: int, seed: int) -> list[Tensor]:
    """The labelled images, dealt class by class, with groups kept whole.

    A fold leaves out a class whose every label it would have, as nothing could then learn it.
    """
    rows = torch.cat(_shuffled_classes(data, torch.Generator().manual_seed(seed)))
    groups = (rows if data.groups is None else data.groups[rows]).tolist()
    turns = {group: turn for turn, group in enumerate(dict.fromkeys(groups))}
    dealt = torch.tensor([turns[group] % count for group in groups])
    each = (
        rows[(dealt == fold) & torch.isin(data.labels[rows], data.labels[rows[dealt != fold]])]
        for fold in range(count)
    )
    return [held for held in each if len(held)]


def keep_labels(data: ImageSet, count: int, seed: int) -> ImageSet:
    """Hide all training labels but ``count``, as evenly over the classes as their sizes allow."""
    if not data.classes:
        raise UserError(f"--labeled is {count}, but no image has a label; drop it")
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


def _draw_images(data: ImageSet, split: Split, generator: torch.Generator) -> Tensor:
    held = torch.cat([rows[: _held(len(rows))] for rows in _shuffled_classes(data, generator)])
    if not len(held):
        cure = ", or lower --certain" if data.fuzzy.any() else ""
        raise UserError(
            f"too few images to set a {split} split aside; "
            f"give some class at least three labelled ones{cure}"
        )
    return held


def _draw_groups(data: ImageSet, split: Split, generator: torch.Generator) -> Tensor:
    assert data.groups is not None
    known = data.labels != UNKNOWN
    sizes = data.labels[known].bincount(minlength=len(data.classes))
    wanted = [_held(size) for size in sizes.tolist()]
    chosen = choose_groups(data.groups[known], data.labels[known], wanted, generator)
    if not len(chosen):
        raise UserError(
            f"too few groups to set a {split} split aside and leave each class some training "
            "images; choose finer --groups, or drop it"
        )
    # A held group's unlabelled images go with it, unless the user put them aside to be scored.
    unlabelled = data.splits == Split.UNLABELED
    if scored_split(data) == Split.UNLABELED:
        unlabelled &= data.truth == UNKNOWN
    movable = unlabelled | (data.splits == Split.TRAIN)
    return (movable & torch.isin(data.groups, chosen)).nonzero().flatten()


def _held(available: int) -> int:
    """How many of a class's images to set aside. Its last one always stays."""
    return min(max(1, round(available * _HELD_SHARE)), _HELD_PER_CLASS, max(available - 1, 0))


def _shuffled_classes(data: ImageSet, generator: torch.Generator) -> list[Tensor]:
    order = torch.randperm(len(data.labels), generator=generator)
    labels = data.labels[order]
    return [order[labels == number] for number in range(len(data.classes))]
