"""A ``.npy`` matrix of the user's own features, in place of images."""

from pathlib import Path

import numpy as np
import torch

from fuzzykernels.data.image_set import UNKNOWN, ImageSet, Split
from fuzzykernels.data.store import ImageStore
from fuzzykernels.errors import UserError

_MOST_FEATURES = 65_536
_LARGEST = 1e15  # Squares must stay finite in float32.


def open_matrix(path: Path) -> np.ndarray:
    """The file is mapped, and not loaded. This cannot unpickle."""
    try:
        return np.lib.format.open_memmap(path, "r")
    except (ValueError, EOFError, SyntaxError, OverflowError) as error:
        raise UserError(
            f"{path} is damaged, or is no .npy file of plain numbers ({error}); "
            "write it with numpy.save from an array of numbers"
        ) from error


def read_features(path: Path) -> ImageSet:
    """Unlabelled rows, named by their numbers from 0."""
    matrix = open_matrix(path)
    if matrix.ndim != 2 or not matrix.size or matrix.dtype.kind not in "biuf":
        raise UserError(
            f"{path} holds {matrix.dtype} of shape {matrix.shape}, but features are numbers of "
            "shape (images, features)"
        )
    if matrix.shape[1] > _MOST_FEATURES:
        raise UserError(f"{path} has {matrix.shape[1]:,} features; the limit is {_MOST_FEATURES:,}")
    values = np.asarray(matrix, np.float16 if matrix.dtype == np.uint8 else None)  # not pixels
    store, start = ImageStore(values[:, :, None, None]), 0
    with np.errstate(over="ignore"):
        for batch in store.batches():
            if len(bad := (~(batch.abs() < _LARGEST)).flatten(1).any(1).nonzero()):
                raise UserError(
                    f"row {start + int(bad[0])} of {path}, counted from 0, has a value that is "
                    f"NaN, infinite or beyond {_LARGEST:g}; mend or remove such rows"
                )
            start += len(batch)
    unknown = torch.full((len(store),), UNKNOWN)
    names = tuple(map(str, range(len(store))))
    return ImageSet(store, names, (), torch.full_like(unknown, Split.UNLABELED), unknown, unknown)
