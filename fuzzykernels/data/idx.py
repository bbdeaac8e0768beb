"""Folders of four IDX files, gzipped or not, as MNIST and its relatives ship."""

import gzip
import math
import struct
import zlib
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from fuzzykernels.data.image_set import ImageSet, Split, check_fits_in_memory, training_labels
from fuzzykernels.errors import UserError

_PREFIXES = {Split.TRAIN: "train", Split.TEST: "t10k"}
_DIMENSIONS = {"images": 3, "labels": 1}
_UNSIGNED_BYTES = b"\0\0\x08"


def is_idx_folder(folder: Path) -> bool:
    """Whether any of the four files is there."""
    return any(_find(folder, prefix, kind) for prefix in _PREFIXES.values() for kind in _DIMENSIONS)


def read_idx_folder(folder: Path) -> ImageSet:
    """The training and test images. Classes are named by their numbers."""
    train_images, train_truth = _read_split(folder, Split.TRAIN)
    test_images, test_truth = _read_split(folder, Split.TEST)
    if train_images.shape[1:] != test_images.shape[1:]:
        raise UserError(
            f"{folder} has training images of {tuple(train_images.shape[1:])} pixels "
            f"but test images of {tuple(test_images.shape[1:])}; they must be the same size"
        )
    if strangers := set(test_truth.tolist()) - set(train_truth.tolist()):
        raise UserError(
            f"{folder} has test images of class {min(strangers)}, which has no training images; "
            "check that all four files are of one data set"
        )
    counts = {Split.TRAIN: len(train_truth), Split.TEST: len(test_truth)}
    splits = torch.cat([torch.full((count,), split) for split, count in counts.items()])
    numbers, truth = torch.cat([train_truth, test_truth]).unique(return_inverse=True)
    return ImageSet(
        images=torch.cat([train_images, test_images]).unsqueeze(1),
        names=tuple(f"{split}/{row:05d}" for split in counts for row in range(counts[split])),
        classes=tuple(str(number) for number in numbers.tolist()),
        splits=splits,
        truth=truth,
        labels=training_labels(truth, splits),
    )


def _read_split(folder: Path, split: Split) -> tuple[Tensor, Tensor]:
    images, labels = (_read(folder, _PREFIXES[split], kind) for kind in _DIMENSIONS)
    if len(images) != len(labels):
        raise UserError(f"{folder} has {len(images)} {split} images but {len(labels)} labels")
    return images, labels


def _find(folder: Path, prefix: str, kind: str) -> Path | None:
    # Some archive tools turn the dash before "idx" into a dot.
    paths = (
        folder / f"{prefix}-{kind}{separator}idx{_DIMENSIONS[kind]}-ubyte{suffix}"
        for separator in "-."
        for suffix in ("", ".gz")
    )
    return next((path for path in paths if path.is_file()), None)


def _read(folder: Path, prefix: str, kind: str) -> Tensor:
    dimensions = _DIMENSIONS[kind]
    path = _find(folder, prefix, kind)
    if path is None:
        raise UserError(
            f"{folder} lacks {prefix}-{kind}-idx{dimensions}-ubyte (or .gz); "
            "an IDX folder needs the images and labels of both train and t10k"
        )
    with path.open("rb") as file:
        gzipped = file.read(2) == b"\x1f\x8b"  # Browsers unpack downloads and keep the name.
    try:
        with gzip.open(path) if gzipped else path.open("rb") as file:
            if file.read(4) != _UNSIGNED_BYTES + bytes([dimensions]):
                raise UserError(f"{path} is not an IDX file of {kind} in unsigned bytes")
            shape = struct.unpack(f">{dimensions}I", file.read(4 * dimensions))
            size = math.prod(shape)
            check_fits_in_memory(str(path), size)
            content = file.read(size + 1)
    except (EOFError, gzip.BadGzipFile, zlib.error, struct.error) as error:
        raise UserError(f"{path} is damaged or cut short ({error}); fetch it again") from error
    if len(content) != size:
        raise UserError(f"{path} does not hold the {size} bytes that it declares; fetch it again")
    if size == 0:
        raise UserError(f"{path} holds no {kind}")
    return torch.from_numpy(np.frombuffer(content, np.uint8).reshape(shape).copy())
