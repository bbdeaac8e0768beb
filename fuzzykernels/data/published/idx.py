"""Folders of IDX files, gzipped or not, as MNIST and its relatives ship."""

import gzip
import math
import struct
import zlib
from dataclasses import replace
from pathlib import Path

import numpy as np

from fuzzykernels.data.image_set import ImageSet, Split
from fuzzykernels.data.problems import Problems
from fuzzykernels.data.published.packed import Packed
from fuzzykernels.errors import UserError

MAX_BYTES = 4 * 2**30

_PREFIXES = {Split.TRAIN: "train", Split.TEST: "t10k"}
_DIMENSIONS = {"images": 3, "labels": 1}
_UNSIGNED_BYTES = b"\0\0\x08"


def is_idx_folder(folder: Path) -> bool:
    """Whether any of the four files is there."""
    return any(_find(folder, prefix, kind) for prefix in _PREFIXES.values() for kind in _DIMENSIONS)


def missing_files(folder: Path) -> list[str]:
    """The published names of the files that the folder lacks in every spelling."""
    return [
        f"{prefix}-{kind}-idx{dimensions}-ubyte.gz"
        for prefix in _PREFIXES.values()
        for kind, dimensions in _DIMENSIONS.items()
        if not _find(folder, prefix, kind)
    ]


def read_idx_folder(folder: Path, labelled: bool) -> Packed:
    """Classes are named by their numbers. Unless ``labelled``, one file of images is enough."""
    # Half of a pair is a broken copy, and must not pass for a folder of the other pair alone.
    kinds = list(_DIMENSIONS) if labelled else ["images"]
    splits = [
        split
        for split, prefix in _PREFIXES.items()
        if any(_find(folder, prefix, kind) for kind in kinds)
    ] or list(_PREFIXES)
    images = {split: _read(folder, _PREFIXES[split], "images")[:, None] for split in splits}
    if len({part.shape[2:] for part in images.values()}) > 1:
        raise UserError(
            f"{folder} has training images of {images[Split.TRAIN].shape[2:]} pixels "
            f"but test images of {images[Split.TEST].shape[2:]}; they must be the same size"
        )
    parts = {split: [part] for split, part in images.items()}
    if not labelled:
        return Packed(folder, parts, {}, ())
    labels = {split: _read(folder, _PREFIXES[split], "labels") for split in splits}
    numbers = np.unique(labels[splits[0]])
    if len(strangers := np.setdiff1d(labels[splits[-1]], numbers)):
        raise UserError(
            f"{folder} has test images of class {strangers[0]}, which has no training images; "
            "check that all four files are of one data set"
        )
    truth = {split: numbers.searchsorted(part) for split, part in labels.items()}
    return Packed(folder, parts, truth, tuple(str(number) for number in numbers))


def training_on_lone_pair(images: ImageSet, folder: Path, problems: Problems) -> ImageSet:
    """The images of a folder with one pair of files, all for training and with the same names."""
    if not (missing := missing_files(folder)):
        return images
    problems.note(
        f"{folder} has one pair of IDX files, so there is no separate test set: all "
        f"{len(images.names):,} images count as training images, and a seeded hold-out of them is "
        f"scored. For the published split, add {' and '.join(missing)}"
    )
    return replace(
        images,
        splits=images.splits.new_full(images.splits.shape, Split.TRAIN),
        labels=images.truth.clone(),
    )


def _find(folder: Path, prefix: str, kind: str) -> Path | None:
    # Some archive tools turn the dash before "idx" into a dot.
    paths = (
        folder / f"{prefix}-{kind}{separator}idx{_DIMENSIONS[kind]}-ubyte{suffix}"
        for separator in "-."
        for suffix in ("", ".gz")
    )
    return next((path for path in paths if path.is_file()), None)


def _read(folder: Path, prefix: str, kind: str) -> np.ndarray:
    dimensions = _DIMENSIONS[kind]
    path = _find(folder, prefix, kind)
    if path is None:
        raise UserError(
            f"{folder} lacks {prefix}-{kind}-idx{dimensions}-ubyte (or .gz); "
            "IDX files come in pairs, of images and their labels"
        )
    with path.open("rb") as file:
        gzipped = file.read(2) == b"\x1f\x8b"  # Browsers unpack downloads and keep the name.
    try:
        with gzip.open(path) if gzipped else path.open("rb") as file:
            if file.read(4) != _UNSIGNED_BYTES + bytes([dimensions]):
                raise UserError(f"{path} is not an IDX file of {kind} in unsigned bytes")
            shape = struct.unpack(f">{dimensions}I", file.read(4 * dimensions))
            size = math.prod(shape)
            if size > MAX_BYTES:
                raise UserError(
                    f"{path} would take {size / 2**30:.1f} GiB in memory, and the limit is "
                    f"{MAX_BYTES // 2**30} GiB; save the images as files, which have no such limit"
                )
            content = file.read(size + 1)
    except (EOFError, gzip.BadGzipFile, zlib.error, struct.error) as error:
        raise UserError(f"{path} is damaged or cut short ({error}); fetch it again") from error
    if len(content) != size:
        raise UserError(f"{path} does not hold the {size} bytes that it declares; fetch it again")
    if size == 0:
        raise UserError(f"{path} holds no {kind}")
    return np.frombuffer(content, np.uint8).reshape(shape)
