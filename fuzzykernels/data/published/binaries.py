"""CIFAR-10 and STL-10, memory-mapped from the binary files that their authors publish."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from fuzzykernels.data.image_set import Split
from fuzzykernels.data.published.origins import ORIGINS
from fuzzykernels.data.published.packed import Packed
from fuzzykernels.errors import UserError

_CIFAR_CLASSES = "airplane automobile bird cat deer dog frog horse ship truck"
_STL_CLASSES = "airplane bird car cat deer dog horse monkey ship truck"
_CIFAR_FILES = {
    Split.TRAIN: [f"data_batch_{number}.bin" for number in range(1, 6)],
    Split.TEST: ["test_batch.bin"],
}
_STL_SPLITS = (Split.TRAIN, Split.UNLABELED, Split.TEST)


@dataclass(frozen=True)
class Published:
    """A data set's archive, and how to read what it unpacks to."""

    name: str  # in ``ORIGINS``
    unpacked: str  # the folder that the archive makes
    image_files: tuple[str, ...]
    label_files: tuple[str, ...]
    optional: tuple[str, ...]
    unpack: Callable[[Path, bool], Packed]

    def locate(self, folder: Path) -> Path | None:
        """``folder``, or the archive's own folder inside it, if any of the images are there."""
        for place in (folder, folder / self.unpacked):
            if any((place / name).is_file() for name in self.image_files):
                return place
        return None

    def missing(self, folder: Path, labelled: bool) -> list[str]:
        """The files that ``read`` still needs. Unless ``labelled``, any of images is enough."""
        place = self.locate(folder)
        if place and not labelled:
            return []
        needed = [name for name in self.image_files + self.label_files if name not in self.optional]
        return [name for name in needed if not ((place or folder) / name).is_file()]

    def read(self, folder: Path, labelled: bool) -> Packed:
        """The files in ``folder``, or in the archive's own folder inside it."""
        place = self.locate(folder) or folder
        if missing := self.missing(folder, labelled):
            addresses, (archive,) = ORIGINS[self.name]
            raise UserError(
                f"{place} lacks {', '.join(missing)}; "
                f"download {addresses[0]}/{archive.name} and unpack it in {folder}"
            )
        return self.unpack(place, labelled)


def _unpack_cifar(folder: Path, labelled: bool) -> Packed:
    images, truth = {}, {}
    for split, names in _CIFAR_FILES.items():
        if paths := [folder / name for name in names if (folder / name).is_file()]:
            records = {path: _records(path, 1 + 3 * 32 * 32) for path in paths}
            images[split] = [part[:, 1:].reshape(-1, 3, 32, 32) for part in records.values()]
            truth[split] = np.concatenate([_classes(path, records[path], 0) for path in paths])
    return Packed(folder, images, truth, tuple(_CIFAR_CLASSES.split()))


def _unpack_stl(folder: Path, labelled: bool) -> Packed:
    images = {}
    truth: dict[Split, np.ndarray] = {}
    for split in _STL_SPLITS:
        if (path := folder / f"{split}_X.bin").is_file():
            # Each channel is stored column by column.
            images[split] = [_records(path, 3 * 96 * 96).reshape(-1, 3, 96, 96).swapaxes(2, 3)]
        if labelled and split != Split.UNLABELED:
            path = folder / f"{split}_y.bin"
            truth[split] = _classes(path, _records(path, 1), 1)
    return Packed(folder, images, truth, tuple(_STL_CLASSES.split()))


def _records(path: Path, length: int) -> np.ndarray:
    size = path.stat().st_size
    if size == 0 or size % length:
        raise UserError(
            f"{path} is damaged or cut short: its {size:,} bytes are not a whole number of "
            f"records of {length:,}; fetch it again"
        )
    return np.asarray(np.memmap(path, np.uint8, "r", shape=(size // length, length)))


def _classes(path: Path, records: np.ndarray, first: int) -> np.ndarray:
    numbers = records[:, 0].astype(np.int64)
    if len(wrong := numbers[(numbers < first) | (numbers > first + 9)]):
        raise UserError(
            f"{path} has the label {wrong[0]}, outside {first} to {first + 9}; fetch it again"
        )
    return numbers - first


CIFAR10 = Published(
    name="cifar10",
    unpacked="cifar-10-batches-bin",
    image_files=tuple(name for names in _CIFAR_FILES.values() for name in names),
    label_files=(),
    optional=(),
    unpack=_unpack_cifar,
)
STL10 = Published(
    name="stl10",
    unpacked="stl10_binary",
    image_files=tuple(f"{split}_X.bin" for split in _STL_SPLITS),
    label_files=("train_y.bin", "test_y.bin"),
    optional=("unlabeled_X.bin",),
    unpack=_unpack_stl,
)
