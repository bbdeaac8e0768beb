"""Seeded choices: the validation split, the scored split, and which labels to keep."""

from dataclasses import replace

import numpy as np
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
    """Test; else unlabeled, if its classes are there for that; else the hold-out, if any."""
    candidates = [Split.TEST, *[Split.UNLABELED] * data.scores_unlabelled, Split.HOLDOUT]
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
    by_people = (data.labels != UNKNOWN) & ((data.truth != UNKNOWN) | data.fuzzy)
    pictures = {data.images.hashes[row] for row in by_people.nonzero().flatten().tolist()}
    is_few = len(pictures) <= _FEW_PER_CLASS * data.labelled_classes()  # Copies count once.
    return CROSS_VALIDATION if is_few else "hold-out"


def complete_splits(data: ImageSet, seed: int, scoring: str | None = "hold-out") -> ImageSet:
    """Keep the splits apart, and take missing ones from the images that no model has learnt."""
    if not data.classes:
        return data
    data = replace(data, scoring=scoring or default_scoring(data), learnt=data.beside(data.learnt))
    for split in (Split.TEST, Split.UNLABELED, Split.HOLDOUT, Split.VAL):
        if split in (scored_split(data), Split.VAL) and not data.before_records:
            data = _kept_apart(data, split)
    if data.scoring == CROSS_VALIDATION:
        return data
    generator = torch.Generator().manual_seed(seed)
    for split in (scored_split(data) or Split.HOLDOUT, Split.VAL):
        # An earlier round's hold-out takes its share of the new images.
        if not len(data.scorable_rows(split)) or (split == Split.HOLDOUT and data.learnt.any()):
            data = data.moved(_drawn(data, split, generator), split)
    return data


def _kept_apart(data: ImageSet, split: Split) -> ImageSet:
    """Leave out what a split shares with training, unless that is most of what trains."""
    if split != Split.VAL:
        data = data.moved(data.within(split) & data.learnt, Split.EXCLUDED)
    held = data.within(split) & (data.truth != UNKNOWN if split == Split.UNLABELED else True)
    others = data.within(*{Split.TRAIN, Split.VAL, Split.UNLABELED} - {split})
    shared, labelled = data.beside(held) & data.beside(others), data.labels != UNKNOWN
    is_most = 2 * (shared & labelled).sum() > labelled.sum()
    return data.moved(shared & (held if is_most else others), Split.EXCLUDED)


def excluded_images(data: ImageSet) -> str | None:
    """A warning, if any are."""
    if not len(rows := data.rows(Split.EXCLUDED)):
        return None
    return (
        f"{len(rows):,} images, such as {data.names[rows[0]]}, are excluded: an earlier round has "
        "learnt them, or a copy of them or their group is in another split"
    )


def _strata(data: ImageSet, with_disputed: bool) -> Tensor:
    """The top class of each image that may be held out, plus the classes if it trains without."""
    top = data.truth if data.votes is None else data.votes.argmax(1).where(data.fuzzy, UNKNOWN)
    top, is_labelled = data.truth.where(data.truth != UNKNOWN, top), data.labels != UNKNOWN
    is_open = is_labelled | (data.within(Split.UNLABELED) & with_disputed)
    strata = top + len(data.classes) * ~is_labelled
    return strata.where(is_open & (top != UNKNOWN) & ~data.learnt, UNKNOWN)


def folds(data: ImageSet, count: int, seed: int) -> list[Tensor]:
    """Masks of the images that may be scored, dealt class by class, with copies and groups whole.

    A fold leaves out a class whose every label it would have, as nothing could then learn it.
    """
    strata = _strata(data, not data.scores_unlabelled)
    rows = torch.cat(_shuffled(strata, 2 * len(data.classes), torch.Generator().manual_seed(seed)))
    sides = torch.tensor(list(dict.fromkeys(data.sides[rows].tolist()))).long()
    dealt = (torch.isin(data.sides, sides[fold::count]) for fold in range(count))
    is_labelled = data.labels != UNKNOWN
    each = (
        held & ~data.beside(is_labelled & ~torch.isin(data.labels, data.labels[~held]))
        for held in dealt
    )
    return [held for held in each if (data.truth[held] != UNKNOWN).any()]


def keep_labels(data: ImageSet, count: int, seed: int) -> ImageSet:
    """Hide all training labels but ``count``, as evenly over the classes as their sizes allow."""
    if not data.classes:
        raise UserError(f"--labeled is {count}, but no image has a label; drop it")
    by_class = _shuffled(data.labels, len(data.classes), torch.Generator().manual_seed(seed))
    rows = torch.cat(by_class)
    if not len(data.classes) <= count <= len(rows):
        raise UserError(
            f"--labeled is {count}, but must lie between the number of classes "
            f"({len(data.classes)}) and of labelled training images ({len(rows)})"
        )
    turn = torch.cat([torch.arange(len(members)) for members in by_class])
    hidden = rows[turn.argsort(stable=True)[count:]]
    return replace(data, labels=data.labels.index_fill(0, hidden, UNKNOWN))


def _drawn(data: ImageSet, split: Split, generator: torch.Generator) -> Tensor:
    """A mask of about a tenth of each class. A hold-out has its share of the disputed images."""
    strata = _strata(data, split == Split.HOLDOUT and not data.before_records)
    has_groups = data.groups is not None and bool(data.where("group").any())
    if data.groups is not None and not has_groups:  # One copy stands for them all.
        rows = (strata != UNKNOWN).nonzero().flatten()
        copies = rows[np.setdiff1d(range(len(rows)), np.unique(data.groups[rows], True)[1])]
        strata[copies] = UNKNOWN
    classes, is_open = len(data.classes), strata != UNKNOWN
    sizes = strata[is_open].bincount(minlength=2 * classes).view(2, classes).tolist()
    present = data.truth[data.scorable_rows(split)].bincount(minlength=classes).tolist()
    pairs = list(map(_held, *sizes, present))
    wanted = [pair[side] for side in range(2) for pair in pairs]
    if has_groups and any(wanted):
        chosen = choose_groups(data.sides[is_open], strata[is_open], wanted, generator)
    else:
        members = _shuffled(strata, 2 * classes, generator)
        chosen = data.sides[torch.cat([rows[:n] for rows, n in zip(members, wanted, strict=True)])]
    if not (len(chosen) or data.learnt.any()):
        cure = "give some class at least three labelled ones"
        cure += ", or lower --certain" if data.fuzzy.any() else ""
        cure = "choose finer --groups, or drop it" if has_groups else cure
        raise UserError(
            f"too few {'groups' if has_groups else 'images'} to set a {split} split aside; {cure}"
        )
    # A held group's unlabelled images go with it, unless the user put them aside to be scored.
    is_scored = (data.truth != UNKNOWN) & (scored_split(data) == Split.UNLABELED)
    movable = data.within(Split.TRAIN) | (data.within(Split.UNLABELED) & ~is_scored)
    return movable & torch.isin(data.sides, chosen)


def _held(labelled: int, disputed: int, present: int) -> tuple[int, int]:
    """How many of either to set aside, beside those ``present``. A class's last label stays."""
    total = labelled + disputed
    wanted = max(min(round(total * _HELD_SHARE), _HELD_PER_CLASS - present), int(not present))
    of_disputed = round(wanted * disputed / max(total, 1))
    return min(wanted - of_disputed, max(labelled - 1, 0)), of_disputed


def _shuffled(strata: Tensor, count: int, generator: torch.Generator) -> list[Tensor]:
    order = torch.randperm(len(strata), generator=generator)
    shuffled = strata[order]
    return [order[shuffled == number] for number in range(count)]
