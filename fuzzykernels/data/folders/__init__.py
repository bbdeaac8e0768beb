"""Folders of images: ``train/CLASS/*`` with its sibling splits, ``CLASS/*``, or no labels."""

import os
import re
import shlex
import unicodedata
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import torch

from fuzzykernels.data.folders.tree import (
    Folders,
    check_class_level,
    split_level,
    splits_named,
    walk,
)
from fuzzykernels.data.image_set import UNKNOWN, ImageSet, Split, training_labels
from fuzzykernels.data.labels import spellings
from fuzzykernels.data.labels.text import listed
from fuzzykernels.data.options import DataOptions
from fuzzykernels.data.pixels.reader import VERSION, formats, is_image
from fuzzykernels.data.problems import Problems
from fuzzykernels.data.store import Shape, blank_store
from fuzzykernels.errors import UserError

MAX_FILES = 5_000_000
THUMBNAIL = 32  # pixels a side, at most

_SPLITS_BEFORE_RECORDS = re.compile("train|val|valid|validation|test|unlabell?ed", re.IGNORECASE)
_EXPORTS = ("_classes.csv", "_annotations.coco.json", "metadata.jsonl", "observations.csv")


class _Entry(NamedTuple):
    # By file name first, so that the class folders of scored images do not even set their order.
    split: Split
    file_name: str
    name: str
    class_name: str | None


def find_images(folder: Path, problems: Problems, label_file: str | None, reader: int) -> list[str]:
    """The paths of the images at any depth under ``folder``, relative to it and sorted."""
    names: list[str] = []
    others: list[str] = []
    for count, name in enumerate(walk(folder, problems), 1):
        if count > MAX_FILES:
            raise UserError(f"{folder} is past the limit of {MAX_FILES:,} files; use a part of it")
        (names if is_image(folder, name, reader) else others).append(name)
    if not names:
        if any(name.endswith(("data_batch_1", "test_batch")) for name in others):
            raise UserError(
                f"{folder} holds CIFAR-10's Python version, whose pickles can run code; "
                "use its binary version, cifar-10-binary.tar.gz"
            )
        example = f"; unpack or convert files such as {min(others)}" if others else ""
        raise UserError(f"{folder} holds no images that Pillow opens, and no IDX files{example}")
    if label_file:
        own = os.path.relpath(Path(label_file).resolve(), folder.resolve())
        others = [name for name in others if name != own]
    if others:
        problems.note("Skipping files that are no images", *sorted(others))
    return sorted(names)


def without_labels(names: list[str], shape: Shape) -> ImageSet:
    """``names`` as unlabelled images, still to be decoded."""
    entries = [_Entry(Split.UNLABELED, name.rpartition("/")[2], name, None) for name in names]
    return _image_set(entries, [], shape)


def held_by_folders(names: Sequence[str]) -> dict[int, Split]:
    """By position, the images under a folder such as val/ or test/, unless those are all."""
    parents = [name.rpartition("/")[0] for name in names]
    held = {Split.VAL, Split.TEST, Split.HOLDOUT}
    splits = splits_named({name for each in set(parents) for name in each.split("/")})
    named = {each: held.intersection(map(splits.get, each.split("/"))) for each in set(parents)}
    found = {row: max(named[each]) for row, each in enumerate(parents) if named[each]}
    return found if len(found) < len(names) else {}


def labelled_by_folders(
    folder: Path, names: list[str], shape: Shape, options: DataOptions, problems: Problems
) -> ImageSet:
    """``names`` with the splits and classes that their folders give, still to be decoded."""
    parents = [tuple(name.split("/")[:-1]) for name in names]
    placed = _splits(set(parents), options.before_records)
    if all(not each or placed[each][0] == Split.UNLABELED for each in placed):
        return without_labels(names, shape)
    if any(next(folder.glob(above + name), None) for name in _EXPORTS for above in ("", "*/")):
        cure = f"give --labels {shlex.quote(str(folder))} to read the export's own label files"
    elif (options.class_level or 1) > 1:
        cure = "lower --class-level, which does not count the folders of splits"
    else:
        cure = "put each in a folder named for its class or in unlabeled/, or give --labels"
    if options.class_level is None and not options.before_records:
        check_class_level(
            [rest for split, rest in placed.values() if split == Split.TRAIN], problems
        )
    level, entries = (options.class_level or 1) - 1, []
    for name, (split, rest) in zip(names, map(placed.__getitem__, parents), strict=True):
        # macOS stores accents decomposed, so one name can arrive in two spellings.
        label = unicodedata.normalize("NFC", rest[level]) if rest[level:] else None
        if split is None:
            problem = (
                "Images outside train/, val/, test/ and unlabeled/; move them into one, or away"
            )
            problems.error(problem, name)
        elif label is None and split != Split.UNLABELED:
            problems.error(f"Images in no class folder; {cure}", name)
        if split is None or label is None:
            split, label = Split.UNLABELED, None
        entries.append(_Entry(split, name.rpartition("/")[2], name, label))
    if not options.before_records:
        uses = Counter(each.class_name for each in entries if each.class_name)
        spelt = spellings.merged(uses, listed(options.classes), problems)
        entries = [each._replace(class_name=spelt.get(each.class_name or "")) for each in entries]
    classes = sorted({e.class_name for e in entries if e.class_name and e.split == Split.TRAIN})
    if options.classes is not None:
        spellings.check_listed(listed(options.classes), classes, problems)
    _check_classes(
        entries, classes, any(len(rest) > level + 1 for _, rest in placed.values()), problems
    )
    return _image_set(entries, classes, shape)


def _splits(
    paths: set[Folders], before_records: bool
) -> dict[Folders, tuple[Split | None, Folders]]:
    """Each path's split, or None if it is beside the splits, and its other folders."""
    splits = splits_named({name for path in paths for name in path})
    level = split_level(paths, splits)
    if before_records:
        splits = {n: each for n, each in splits.items() if _SPLITS_BEFORE_RECORDS.fullmatch(n)}
        level = 0 if any(each and splits.get(each[0]) == Split.TRAIN for each in paths) else None

    def place(path: Folders) -> tuple[Split | None, Folders]:
        for at, name in enumerate(path[: 1 if before_records else None]):
            split = splits.get(name, Split.TRAIN)  # Inside a class, what is not set apart trains.
            if (split == Split.UNLABELED) if at == 0 else (split != Split.TRAIN and level is None):
                return split, path[:at] + path[at + 1 :]
        if level is None:
            return Split.TRAIN, path
        return splits.get(path[level]) if path[level:] else None, path[:level] + path[level + 1 :]

    return {path: place(path) for path in paths}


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


def _check_classes(
    entries: list[_Entry], classes: list[str], has_more_levels: bool, problems: Problems
) -> None:
    if len(classes) < 2:
        problems.error(
            f"Training needs at least two classes, but the folders give {classes}; name the folder "
            "that holds the class folders (or, to cluster with no labels, the images themselves), "
            f"{'raise --class-level, ' * has_more_levels}or give --labels"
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


def side_of_thumbnails(folder: Path) -> int | None:
    """Their side, if all the folder's images are grey squares of one size that is that small."""
    from PIL import Image  # The flags come from modules that import without Pillow.

    found = set()
    for name in filter(lambda name: is_image(folder, name, VERSION), walk(folder, Problems())):
        try:
            with Image.open(folder / name, formats=formats()) as image:
                found.add((image.mode, *image.size))
        except Exception:  # Decoding says what is wrong with it.
            continue
        if len(found) > 1 or image.mode != "L" or not 8 <= image.width == image.height <= THUMBNAIL:
            return None
    return found.pop()[1] if found else None
