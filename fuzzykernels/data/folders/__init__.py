"""Folders of images: ``train/CLASS/*`` with its sibling splits, ``CLASS/*``, or no labels."""

import os
import unicodedata
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import torch

from fuzzykernels.data.folders.levels import note_doubtful_classes
from fuzzykernels.data.folders.walk import walk
from fuzzykernels.data.image_set import (
    SUFFIXES,
    UNKNOWN,
    ImageSet,
    Split,
    split_named,
    training_labels,
)
from fuzzykernels.data.pixels.kinds import READ
from fuzzykernels.data.problems import Problems
from fuzzykernels.data.store import Shape, blank_store
from fuzzykernels.errors import UserError

MAX_FILES = 5_000_000

_SPLIT_FOLDERS = {
    "train": Split.TRAIN,
    "val": Split.VAL,
    "valid": Split.VAL,
    "validation": Split.VAL,
    "test": Split.TEST,
    "unlabeled": Split.UNLABELED,
    "unlabelled": Split.UNLABELED,
}


class _Entry(NamedTuple):
    # By file name first, so that the class folders of scored images do not even set their order.
    split: Split
    file_name: str
    name: str
    class_name: str | None
    below: tuple[str, ...] = ()  # the folders from the class's down


def find_images(
    folder: Path, problems: Problems, label_file: str | None = None, webp: bool = True
) -> list[str]:
    """The paths of the images at any depth under ``folder``, relative to it and sorted."""
    names: list[str] = []
    others: list[str] = []
    suffixes = tuple(each for each in SUFFIXES if webp or each != ".webp")
    for count, name in enumerate(walk(folder, problems), 1):
        if count > MAX_FILES:
            raise UserError(f"{folder} is past the limit of {MAX_FILES:,} files; use a part of it")
        (names if name.lower().endswith(suffixes) else others).append(name)
    if not names:
        if any(name.endswith(("data_batch_1", "test_batch")) for name in others):
            raise UserError(
                f"{folder} holds CIFAR-10's Python version, whose pickles can run code; "
                "use its binary version, cifar-10-binary.tar.gz"
            )
        example = f"; unpack or convert files such as {min(others)}" if others else ""
        raise UserError(f"{folder} holds no {READ} images, and no IDX files{example}")
    if label_file:
        own = os.path.relpath(Path(label_file).resolve(), folder.resolve())
        others = [name for name in others if name != own]
    if others:
        problems.note(f"Skipping files that are not {READ}", *sorted(others))
    return sorted(names)


def without_labels(names: list[str], shape: Shape) -> ImageSet:
    """``names`` as unlabelled images, still to be decoded."""
    entries = [_Entry(Split.UNLABELED, name.rpartition("/")[2], name, None) for name in names]
    return _image_set(entries, [], shape)


def held_by_folders(names: Sequence[str]) -> dict[int, Split]:
    """By position, the images under a folder such as val/ or test/, unless those are all."""
    parents = [name.rpartition("/")[0] for name in names]
    held = {Split.VAL, Split.TEST, Split.HOLDOUT}
    named = {each: held.intersection(map(split_named, each.split("/"))) for each in set(parents)}
    found = {row: max(named[each]) for row, each in enumerate(parents) if named[each]}
    return found if len(found) < len(names) else {}


def labelled_by_folders(names: list[str], shape: Shape, level: int, problems: Problems) -> ImageSet:
    """``names`` with the splits and classes that their folders give, still to be decoded."""
    tops = {name.partition("/")[0] for name in names if "/" in name}
    splits = {top: _SPLIT_FOLDERS.get(top.lower()) for top in tops}
    if set(splits.values()) <= {Split.UNLABELED}:
        return without_labels(names, shape)
    has_splits = Split.TRAIN in splits.values()
    entries = [_place(name, has_splits, level, problems) for name in names]
    below = (each.below for each in entries if each.split == Split.TRAIN)
    note_doubtful_classes(below, level, problems)
    classes = sorted({e.class_name for e in entries if e.class_name and e.split == Split.TRAIN})
    _check_classes(entries, classes, problems)
    return _image_set(entries, classes, shape)


def _image_set(entries: list[_Entry], classes: list[str], shape: Shape) -> ImageSet:
    entries.sort()
    numbers: dict[str | None, int] = {name: number for number, name in enumerate(classes)}
    splits = torch.tensor([entry.split for entry in entries])
    truth = torch.tensor([numbers.get(entry.class_name, UNKNOWN) for entry in entries])
    return ImageSet(
        images=blank_store(len(entries), shape),
        names=tuple(entry.name for entry in entries),
        classes=tuple(classes),
        splits=splits,
        truth=truth,
        labels=training_labels(truth, splits),
    )


def _place(name: str, has_splits: bool, level: int, problems: Problems) -> _Entry:
    *parents, file_name = name.split("/")
    split = _SPLIT_FOLDERS.get(parents[0].lower()) if parents else None
    if has_splits or split == Split.UNLABELED:
        parents = parents[1:]
    else:
        split = Split.TRAIN
    if split is None:
        problems.error(
            "Images outside train/, val/, test/ and unlabeled/; move them into one, or away", name
        )
    elif below := tuple(parents[level - 1 :]):
        # macOS stores accents decomposed, so one name can arrive in two spellings.
        return _Entry(split, file_name, name, unicodedata.normalize("NFC", below[0]), below)
    elif split != Split.UNLABELED:
        problems.error(
            "Images in no class folder; put each in a folder named for its class or in "
            "unlabeled/, or give --labels",
            name,
        )
    return _Entry(Split.UNLABELED, file_name, name, None)


def _check_classes(entries: list[_Entry], classes: list[str], problems: Problems) -> None:
    if len(classes) < 2:
        problems.error(
            f"Training needs at least two classes, but the folders give {classes}; name the folder "
            "that holds the class folders (or, to cluster with no labels, the images themselves), "
            "or give --labels"
        )
    known = {None, *classes}
    for entry in entries:
        if entry.class_name in known:
            continue
        if entry.split == Split.UNLABELED:
            problems.note(
                "Not scoring unlabeled images whose folder is no training class", entry.name
            )
        else:
            problems.error(
                f"Images of class {entry.class_name!r}, which has no training images; "
                f"the classes are {', '.join(classes)}",
                entry.name,
            )
