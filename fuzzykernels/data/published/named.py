"""A named data set's folder in the cache, with what it lacks downloaded first.

Files are made in a hidden folder and renamed once whole. So a file that is in place is either
verified or the user's own, and is neither hashed again nor replaced.
"""

import os
import shutil
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from fuzzykernels import files
from fuzzykernels.data.published import idx
from fuzzykernels.data.published.binaries import Published
from fuzzykernels.data.published.download import DownloadError, RemoteFile, download, extract
from fuzzykernels.data.published.origins import ORIGINS
from fuzzykernels.errors import UserError
from fuzzykernels.files import cache_folder

_STAGING = ".partial-"


def idx_folder(name: str, note: Callable[[str], None]) -> Path:
    """The folder of ``name``, with all four IDX files in it."""
    folder = cache_folder() / name

    def missing() -> list[RemoteFile]:
        return [file for file in ORIGINS[name].files if file.name in idx.missing_files(folder)]

    if missing():
        with _staging(name, missing, note) as staging:
            for file in missing():  # Another process may have fetched some meanwhile.
                _publish(_fetch(name, file, staging, note), folder / file.name)
    return folder


def binaries_folder(published: Published, labelled: bool, note: Callable[[str], None]) -> Path:
    """The folder that ``published`` can be read from. An archive that lies there is unpacked."""
    folder = cache_folder() / published.name
    (file,) = ORIGINS[published.name].files
    if not published.missing(folder, labelled):
        return folder
    with _staging(published.name, lambda: [file], note) as staging:
        if not published.missing(folder, labelled):
            return folder
        packed = folder / file.name
        if not packed.is_file():
            packed = _fetch(published.name, file, staging, note)
        note(f"Unpacking {file.name} in {folder}")
        (unpacked := staging / published.unpacked).mkdir()
        extract(packed, published.image_files + published.label_files, unpacked)
        _publish(unpacked, published.locate(folder) or folder / published.unpacked)
    return folder


@contextmanager
def _staging(
    name: str, missing: Callable[[], Sequence[RemoteFile]], note: Callable[[str], None]
) -> Iterator[Path]:
    """An empty folder to work in. A failure within says how to do the work by hand."""
    folder = cache_folder() / name
    try:
        folder.mkdir(parents=True, exist_ok=True)
        with files.locked(folder / ".lock", wait=False) as is_free:
            if is_free is False:
                note(f"Waiting for another process that is downloading into {folder}")
        with files.locked(folder / ".lock") as is_ours:
            for leftover in folder.glob(f"{_STAGING}*") if is_ours else ():
                shutil.rmtree(leftover, ignore_errors=True)
            with tempfile.TemporaryDirectory(prefix=_STAGING, dir=folder) as staging:
                yield Path(staging)
    except DownloadError as error:
        addresses = [f"  {ORIGINS[name].addresses[0]}/{file.name}" for file in missing()]
        lines = [
            f"cannot download {name}:\n{error}",
            f"Try again, set FUZZYKERNELS_MIRROR, or put these files in {folder}:",
        ]
        raise UserError("\n".join(lines + addresses)) from error
    except OSError as error:
        raise UserError(
            f"cannot store {name} in {folder} ({error}); make room there, "
            "or set FUZZYKERNELS_CACHE to another folder"
        ) from error


def _fetch(name: str, file: RemoteFile, staging: Path, note: Callable[[str], None]) -> Path:
    failures = []
    for address in _addresses(name):
        try:
            download(f"{address}/{file.name}", file, staging / file.name, note)
        except DownloadError as error:
            failures.append(f"  {address}/{file.name}: {error}")
        else:
            return staging / file.name
    raise DownloadError("\n".join(failures))


def _addresses(name: str) -> Sequence[str]:
    if not (mirror := os.environ.get("FUZZYKERNELS_MIRROR")):
        return ORIGINS[name].addresses
    if not mirror.lower().startswith(("http://", "https://", "file://")):
        raise UserError(
            f"FUZZYKERNELS_MIRROR is {mirror!r}, but must start with http://, https:// or file://"
        )
    return [f"{mirror.removesuffix('/')}/{name}"]


def _publish(staged: Path, target: Path) -> None:
    """Rename a file or a folder of files into place, keeping any file that is there already."""
    if staged.is_dir() and target.is_dir():
        for path in staged.iterdir():
            _publish(path, target / path.name)
    elif not target.is_file():
        for path in staged.iterdir() if staged.is_dir() else [staged]:
            with path.open("rb") as file:
                os.fsync(file.fileno())  # Or a power cut could leave the name without the data.
        staged.replace(target)
