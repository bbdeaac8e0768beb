"""Decoded images, kept in the user's cache folder as one memory-mapped file a folder and shape.

A file is a line of JSON that says what it is for, the pixels, a JSON ``_Index``, and the position
of that. A process maps the file that it has open, so it keeps a whole copy whatever another one
replaces or removes meanwhile.
"""

import errno
import hashlib
import json
import math
import os
import shutil
import warnings
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from enum import Enum, auto
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import numpy as np
import PIL
import torch

from fuzzykernels import files
from fuzzykernels.data.decode import Fitted, Unread, decode, measure
from fuzzykernels.data.pixels import intensity
from fuzzykernels.data.pixels.intensity import Extent
from fuzzykernels.data.pixels.reader import Range, Reader
from fuzzykernels.data.problems import Problems
from fuzzykernels.data.store import ImageStore, Shape, blank_store
from fuzzykernels.errors import UserError

FORMAT = 5  # Raise this with any change to the layout, or to what `decode` returns.

_KEPT_SECONDS = 30 * 24 * 3600
_MAX_THREADS = 8  # Each may hold a few copies of an image of 50 million pixels.
# Small files spend their time in Python, where threads only contend: two took twice as long.
_THREADED_FILE_BYTES = 2**14
_CHUNK_BYTES, _CHUNK_FILES = 2**22, 256
_WORTH_A_NOTE = 1000  # images
_Stamps = dict[str, str | None]  # by name; None for a file that could not be read
_Result = TypeVar("_Result")


class Use(Enum):
    """What a folder's images are read for."""

    TRAIN = auto()  # They give a new run its range, if it has none.
    PREDICT = auto()  # They must suit a finished run.
    SHOW = auto()  # Only those matter that a finished run has met, so the others raise no question.


class Decoded(NamedTuple):
    """A folder's images. An unreadable one is black."""

    store: ImageStore
    unreadable: dict[str, Unread]  # by name
    range: Range | None  # that deep images were scaled from


class _Index(NamedTuple):
    stamps: _Stamps
    extents: dict[str, Extent]  # of the deep images
    range: Range | None
    sizes: dict[str, int]  # as in ``ImageStore``


def cached_images(
    folder: Path,
    names: Sequence[str],
    shape: Shape,
    reader: Reader,
    use: Use,
    problems: Problems,
    note: Callable[[str], None],
) -> Decoded:
    """The files ``names`` under ``folder``. Only new and changed ones are decoded."""
    folder = folder.resolve()
    key = hashlib.sha256(os.fsencode(folder)).hexdigest()[:24]
    path = files.cache_folder() / "images" / f"{key}-{'x'.join(map(str, shape))}.images"
    purpose = {"format": FORMAT, "folder": str(folder), "shape": shape, "pillow": PIL.__version__}
    header = json.dumps(purpose | {"reader": reader._replace(range=None)}).encode() + b"\n"
    stamps = {name: _stamp(f"{folder}/{name}") for name in sorted(names)}

    known, store = _read(path, header, shape)
    usable = {
        name: row
        for row, (name, stamp) in enumerate(known.stamps.items())
        if stamp and stamp == stamps.get(name)
    }
    changed = [name for name in stamps if name not in usable]
    if len(changed) >= _WORTH_A_NOTE:
        note(f"Decoding {len(changed):,} images into {path.parent}")
    extents = {name: each for name, each in known.extents.items() if name in usable}
    if reader.version > 1:
        found = _mapped_over(
            lambda name: measure(folder / name, reader), changed, stamps, _CHUNK_FILES
        )
        extents |= {name: each for name, each in found if each}
    within = reader.range if extents else None
    if extents and within is None and use is Use.TRAIN:
        within = intensity.measured_range(extents.values())
    elif extents and within is None and use is Use.PREDICT:
        intensity.check_type_range(extents.values())
    if extents:
        intensity.note_range(extents, within, problems)
    index = _Index(stamps, extents, within, {name: known.sizes[name] for name in usable})
    unreadable: dict[str, Unread] = {}
    if changed or index != known:
        if within != known.range:
            usable = {name: row for name, row in usable.items() if name not in extents}
        images = _images(folder, index, usable, store, reader._replace(range=within), unreadable)
        try:
            store = _write(path, header, images, index, shape)
        except OSError as error:
            raise UserError(
                f"cannot write {len(names) * math.prod(shape) / 2**20:,.0f} MiB of decoded images "
                f"to {path.parent} ({error.strerror}); make room there, lower --image-size, "
                "or set FUZZYKERNELS_CACHE to another folder"
            ) from error
    else:
        with suppress(OSError):
            path.touch()  # Marks it as in use.
        _sweep(path.parent)
    rows = {name: row for row, name in enumerate(stamps)}
    store.sizes = torch.tensor([index.sizes.get(name, 1) for name in stamps])
    return Decoded(store.reordered([rows[name] for name in names]), unreadable, within)


def _stamp(path: str) -> str | None:
    try:
        status = os.stat(path)  # noqa: PTH116 (a Path for each file would double the time)
    except OSError:
        return None
    # The change time also shows a file that was swapped for one with the same size and date.
    return f"{status.st_size} {status.st_mtime_ns} {status.st_ctime_ns}"


def _read(path: Path, header: bytes, shape: Shape) -> tuple[_Index, ImageStore]:
    """What ``path`` holds. A file that is missing, damaged or of another format holds nothing."""
    with suppress(OSError, ValueError, TypeError), path.open("rb") as file:
        if file.read(len(header)) == header:
            end = file.seek(-8, os.SEEK_END)
            start = file.seek(min(int.from_bytes(file.read(8), "little"), end))
            digest, stamps, extents, within, sizes = json.loads(file.read(end - start))
            if (store := _mapped(file, header, len(stamps), shape)).digest == digest:
                extents = {name: Extent(*each) for name, each in dict(extents).items()}
                return _Index(dict(stamps), extents, within and tuple(within), dict(sizes)), store
    return _Index({}, {}, None, {}), blank_store(0, shape)


def _mapped(file: Any, header: bytes, count: int, shape: Shape) -> ImageStore:
    return ImageStore(np.asarray(np.memmap(file, np.uint8, "r", len(header), (count, *shape))))


def _images(
    folder: Path,
    index: _Index,
    usable: dict[str, int],
    old: ImageStore,
    reader: Reader,
    unreadable: dict[str, Unread],
) -> Iterator[np.ndarray]:
    """Each image, from ``old`` or from its file. An unreadable one is black and loses its stamp."""
    shape, stamps = old.shape[1:], index.stamps

    def load(name: str) -> Fitted | Unread:
        if name in usable:
            return Fitted(old[torch.tensor([usable[name]])][0].numpy(), index.sizes[name])
        return decode(folder / name, shape, reader)

    step = min(_CHUNK_BYTES // math.prod(shape), _CHUNK_FILES)
    for name, image in _mapped_over(load, list(stamps), stamps, step):
        if isinstance(image, Unread):
            unreadable[name], stamps[name] = image, None
            yield np.zeros(shape, np.uint8)
        else:
            index.sizes[name] = image.size
            yield image.pixels


def _mapped_over(
    read: Callable[[str], _Result], names: list[str], stamps: _Stamps, step: int
) -> Iterator[tuple[str, _Result]]:
    """Each name with what ``read`` makes of it, on threads where the files are large."""
    threads = min(torch.get_num_threads(), _MAX_THREADS)
    step = max(step, threads)
    with ThreadPoolExecutor(threads) as pool:
        for start in range(0, len(names), step):
            chunk = names[start : start + step]
            size = sum(int(stamp.split()[0]) for name in chunk if (stamp := stamps[name]))
            threaded = threads > 1 and size >= _THREADED_FILE_BYTES * len(chunk)
            # Pillow warns of large images and odd metadata. The filter is global: set it here.
            with warnings.catch_warnings(action="ignore"):
                results = list(pool.map(read, chunk) if threaded else map(read, chunk))
            yield from zip(chunk, results, strict=True)


def _write(
    path: Path, header: bytes, images: Iterator[np.ndarray], index: _Index, shape: Shape
) -> ImageStore:
    path.parent.mkdir(parents=True, exist_ok=True)
    _sweep(path.parent)
    files.remove_partial(path)
    if shutil.disk_usage(path.parent).free < len(index.stamps) * math.prod(shape):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
    # A later process may take this file for a leftover, and its map stays good.
    with suppress(FileNotFoundError), files.atomic(path) as file:
        file.write(header)
        # Not through a map, which would meet a full disk with SIGBUS.
        file.writelines(image.tobytes() for image in images)
        start = file.tell()
        store = _mapped(file, header, len(index.stamps), shape)
        file.seek(start)
        file.write(json.dumps([store.digest, *index]).encode() + start.to_bytes(8, "little"))
    return store


def _sweep(cache: Path) -> None:
    """Remove what has long been unused, and the copies of folders that have vanished."""
    for path, age in files.cached_files(cache, r"[0-9a-f]{24}-\d+x\d+x\d+\.images").items():
        with suppress(OSError, ValueError, LookupError, TypeError), path.open("rb") as file:
            if age > _KEPT_SECONDS or not Path(json.loads(file.readline(2**16))["folder"]).is_dir():
                path.unlink()
