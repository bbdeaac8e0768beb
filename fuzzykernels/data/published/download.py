"""Fetch one file whose size and checksum are known, and take known files out of an archive."""

import gzip
import hashlib
import shutil
import tarfile
import threading
import time
import zlib
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from http.client import HTTPException
from pathlib import Path
from typing import NamedTuple
from urllib.error import HTTPError, URLError
from urllib.request import urlopen

from fuzzykernels.errors import UserError

TIMEOUT_SECONDS = 30.0  # of silence, not for the whole file
PATIENCE_SECONDS = 2.0  # for a first answer, after which the user is told
PROGRESS_SECONDS = 10.0

_CHUNK_BYTES = 2**16
MAX_BYTES = 4 * 2**30  # STL-10 unpacks to 2.9 GiB.


class RemoteFile(NamedTuple):
    """A file as it was published."""

    name: str
    size: int
    sha256: str


class DownloadError(Exception):
    """The network or the server failed. A failure of the local disk stays an ``OSError``."""


@contextmanager
def noting_silence(note: Callable[[str], None], message: str) -> Iterator[None]:
    """A context that notes ``message`` if it lasts, and waits on: the network may only be slow."""
    timer = threading.Timer(PATIENCE_SECONDS, note, [message])
    timer.start()
    try:
        yield
    finally:
        timer.cancel()


def download(address: str, expected: RemoteFile, path: Path, note: Callable[[str], None]) -> None:
    """Write ``address`` to ``path``, which holds the expected file only if this returns."""
    note(f"Downloading {address} ({expected.size:,} bytes)")
    digest, received, noted = hashlib.sha256(), 0, time.monotonic()
    with path.open("wb") as file:
        for chunk in _chunks(address, note):
            received += len(chunk)
            if received > expected.size:
                raise DownloadError(f"it is larger than the published {expected.size:,} bytes")
            digest.update(chunk)
            file.write(chunk)
            if time.monotonic() - noted >= PROGRESS_SECONDS:
                note(f"  {received / expected.size:.0%} of {expected.name}")
                noted = time.monotonic()
    if received < expected.size:
        raise DownloadError(f"it ended after {received:,} of {expected.size:,} bytes")
    if digest.hexdigest() != expected.sha256:
        raise DownloadError(f"its SHA-256 is {digest.hexdigest()}, not {expected.sha256}")


def _chunks(address: str, note: Callable[[str], None]) -> Iterator[bytes]:
    cure = "give DATA as a folder of the files, or set FUZZYKERNELS_MIRROR"
    try:
        with noting_silence(note, f"Waiting for an answer. With no network, {cure}"):
            response = urlopen(address, timeout=TIMEOUT_SECONDS)
        with response:
            while chunk := response.read1(_CHUNK_BYTES):
                yield chunk
    except HTTPError as error:
        error.close()
        raise DownloadError(f"HTTP {error.code} {error.reason}") from error
    except URLError as error:
        raise DownloadError(str(error.reason)) from error
    except (OSError, HTTPException, ValueError) as error:
        raise DownloadError(str(error).strip()) from error


def extract(archive: Path, names: Collection[str], folder: Path) -> None:
    """Write the regular files called ``names``, from any depth, straight into ``folder``.

    No path, link or permission in the archive is followed, so nothing can land elsewhere.
    """
    wanted, total = set(names), 0
    try:
        with tarfile.open(archive) as tar:
            for member in tar:
                if (total := total + member.size) > MAX_BYTES:
                    raise UserError(
                        f"{archive} unpacks to more than the limit of {MAX_BYTES // 2**30} GiB; "
                        "remove it, or replace it with the published archive"
                    )
                name = member.name.rpartition("/")[2]
                if name in wanted and member.isfile() and (source := tar.extractfile(member)):
                    with source, (folder / name).open("wb") as file:
                        shutil.copyfileobj(source, file)
                    wanted.remove(name)
            # gzip checks its CRC only at the end, past the padding where tar stops reading.
            assert tar.fileobj is not None
            tar.fileobj.read(2**20)
    except (tarfile.TarError, EOFError, gzip.BadGzipFile, zlib.error) as error:
        raise UserError(f"{archive} is damaged or cut short; remove it or replace it") from error
    if wanted:
        raise UserError(f"{archive} lacks {', '.join(sorted(wanted))}; remove it or replace it")
