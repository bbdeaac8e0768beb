"""Folders of images: ``train/CLASS/*`` with its sibling splits, or plain ``CLASS/*``."""

import unicodedata
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

import torch

from fuzzykernels.data.decode import SUFFIXES, decode_all
from fuzzykernels.data.image_set import UNKNOWN, ImageSet, Split, training_labels
from fuzzykernels.errors import UserError

_SPLIT_FOLDERS = {
    "train": Split.TRAIN,
    "val": Split.VAL,
    "valid": Split.VAL,
    "validation": Split.VAL,
    "test": Split.TEST,
    "unlabeled": Split.UNLABELED,
    "unlabelled": Split.UNLABELED,
}
_CLUTTER = frozenset({"thumbs.db", "desktop.ini", "__macosx"})


class _Entry(NamedTuple):
    path: Path  # relative to the data folder
    split: Split
    class_name: str | None


def read_image_folder(folder: Path, size: int, note: Callable[[str], None]) -> ImageSet:
    """Every image under ``folder`` as a square of ``size``. ``note`` hears what is left out."""
    files = [path.relative_to(folder) for path in _walk(folder, frozenset())]
    paths = [path for path in files if path.suffix.lower() in SUFFIXES]
    if not paths:
        raise UserError(f"{folder} holds no PNG, JPEG, TIFF or BMP images, and no IDX files")
    if others := sorted(set(files) - set(paths)):
        note(f"Skipping {len(others)} files that are not PNG, JPEG, TIFF or BMP, as {others[0]}")

    has_splits = any(path.parts[0].lower() == "train" for path in paths)
    entries = sorted((_place(folder, path, has_splits) for path in paths), key=_order)
    classes = sorted({e.class_name for e in entries if e.class_name and e.split == Split.TRAIN})
    _check_classes(folder, entries, classes, note)

    numbers: dict[str | None, int] = {name: number for number, name in enumerate(classes)}
    splits = torch.tensor([entry.split for entry in entries])
    truth = torch.tensor([numbers.get(entry.class_name, UNKNOWN) for entry in entries])
    return ImageSet(
        images=decode_all([folder / entry.path for entry in entries], size),
        names=tuple(entry.path.as_posix() for entry in entries),
        classes=tuple(classes),
        splits=splits,
        truth=truth,
        labels=training_labels(truth, splits),
    )


def _walk(folder: Path, ancestors: frozenset[Path]) -> Iterator[Path]:
    """Files at any depth, through links, except links that lead back up."""
    if (real := folder.resolve()) in ancestors:
        return
    for path in sorted(folder.iterdir()):
        if path.name.startswith(".") or path.name.lower() in _CLUTTER:
            continue
        if path.is_dir():
            yield from _walk(path, ancestors | {real})
        else:
            yield path


def _place(folder: Path, path: Path, has_splits: bool) -> _Entry:
    parents = list(path.parts[:-1])
    split = _SPLIT_FOLDERS.get(parents[0].lower()) if parents else None
    if has_splits or split == Split.UNLABELED:
        parents = parents[1:]
    else:
        split = Split.TRAIN
    if split is None:
        raise UserError(
            f"{folder / path} is outside train/, val/, test/ and unlabeled/; "
            f"move it into one of them, or out of {folder}"
        )
    if not parents and split != Split.UNLABELED:
        raise UserError(
            f"{folder / path} is in no class folder; put it in a folder named for its class, "
            "or in unlabeled/"
        )
    # macOS stores accents decomposed, so one name can arrive in two spellings.
    return _Entry(path, split, unicodedata.normalize("NFC", parents[0]) if parents else None)


def _order(entry: _Entry) -> tuple[Split, str, str]:
    # By file name first, so that the class folders of scored images do not even set their order.
    return entry.split, entry.path.name, entry.path.as_posix()


def _check_classes(
    folder: Path, entries: list[_Entry], classes: list[str], note: Callable[[str], None]
) -> None:
    if len(classes) < 2:
        raise UserError(f"training needs at least two classes, but {folder} has {classes}")
    known = {None, *classes}
    strangers = [entry for entry in entries if entry.class_name not in known]
    for entry in strangers:
        if entry.split != Split.UNLABELED:
            raise UserError(
                f"{folder / entry.path} is of class {entry.class_name!r}, which has no training "
                f"images; the classes are {', '.join(classes)}"
            )
    if strangers:
        note(
            f"Not scoring {len(strangers)} unlabeled images whose folder is no training class, "
            f"as {strangers[0].path}"
        )
