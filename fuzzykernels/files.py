"""Files that are written whole or not at all and never over a user's, the cache, and locks."""

import hashlib
import os
import re
import secrets
import sys
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from contextvars import ContextVar
from itertools import count
from pathlib import Path
from typing import BinaryIO

from filelock import FileLock, Timeout

from fuzzykernels.errors import UserError

PARTIAL = re.compile(r"(.+)\.[0-9a-f]{8}\.partial")  # of the file whose name is in the group

_ABANDONED_SECONDS = 24 * 3600
_command = ContextVar("command", default="")


def cache_folder() -> Path:
    """``$FUZZYKERNELS_CACHE``, or else ``fuzzykernels`` in the user's cache folder."""
    if chosen := os.environ.get("FUZZYKERNELS_CACHE"):
        return Path(chosen).expanduser()
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "fuzzykernels"


def cached_files(folder: Path, names: str) -> dict[Path, float]:
    """The files that match ``names``, each with the seconds since its last use, the least first.

    Their abandoned partial files are removed. Any other file may be the user's.
    """
    ages = {}
    for path in folder.iterdir():
        partial = PARTIAL.fullmatch(path.name)
        with suppress(OSError):  # Another run may be at the same work.
            if re.fullmatch(names, partial[1] if partial else path.name):
                age = time.time() - path.stat().st_mtime
                if not partial:
                    ages[path] = age
                elif age > _ABANDONED_SECONDS:
                    path.unlink()
    return dict(sorted(ages.items(), key=lambda each: each[1]))


@contextmanager
def outputs_of(command: str) -> Iterator[None]:
    """Within it, ``atomic`` replaces only what that command wrote, and renames any other file."""
    token = _command.set(command)
    try:
        yield
    finally:
        _command.reset(token)


def _receipt(path: Path, command: str) -> Path:
    with path.open("rb") as file:
        digest = hashlib.file_digest(file, "sha256").hexdigest()
    return cache_folder() / "receipts" / f"{command}-{digest}"


def is_output_of(command: str, path: Path) -> bool:
    """Whether the command wrote this very content."""
    return path.is_file() and _receipt(path, command).exists()


def check_replaceable(path: Path | None, command: str, flag: str) -> None:
    """Refuse a file that the command did not write, or that has changed since."""
    if path is not None and path.exists() and not is_output_of(command, path):
        raise UserError(f"{path} exists, and is not as `{command}` wrote it; choose another {flag}")


def _make_way(path: Path, new: Path, command: str) -> None:
    with suppress(OSError):  # With no receipt, the file is later taken for a user's.
        (receipt := _receipt(new, command)).parent.mkdir(parents=True, exist_ok=True)
        receipt.touch()
    if path.is_file() and not is_output_of(command, path):
        names = (path.with_stem(f"{path.stem}-kept-{number}") for number in count(1))
        kept = path.rename(next(each for each in names if not each.exists()))
        print(f"{path} was not as `{command}` wrote it, and is now {kept.name}", file=sys.stderr)


@contextmanager
def atomic(path: Path) -> Iterator[BinaryIO]:
    """A new file that takes the name ``path`` once it is whole. It can be read and mapped too."""
    partial = path.with_name(f"{path.name}.{secrets.token_hex(4)}.partial")
    try:
        with partial.open("x+b") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        if command := _command.get():
            _make_way(path, partial, command)
        partial.replace(path)
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(path)) from error
    finally:
        partial.unlink(missing_ok=True)


def write_bytes(path: Path, content: bytes) -> None:
    """Replace ``path`` atomically."""
    with atomic(path) as file:
        file.write(content)


def remove_partial(path: Path) -> None:
    """Remove what killed writers of ``path`` have left. A living one then misses its file."""
    for leftover in path.parent.glob("*.partial"):
        if (found := PARTIAL.fullmatch(leftover.name)) and found[1] == path.name:
            leftover.unlink(missing_ok=True)


@contextmanager
def locked(path: Path, wait: bool = True) -> Iterator[bool | None]:
    """Hold the lock file ``path``, and yield True.

    Without ``wait``, yields False if another process has it. Yields None on a file system that has
    no locks, as some network ones do.
    """
    with ExitStack() as held:
        is_ours: bool | None = True
        try:
            held.enter_context(FileLock(path).acquire(blocking=wait))
        except (OSError, NotImplementedError) as error:
            is_ours = False if isinstance(error, Timeout) else None
        yield is_ours


def expand_data(data: str | Path) -> str | Path:
    """A DATA argument with ``~`` expanded. Other text stays text, since it may name a data set."""
    return Path(data).expanduser() if str(data).startswith("~") else data


def expanded(path: str | Path | None) -> Path | None:
    """An optional path with ``~`` expanded."""
    return None if path is None else Path(path).expanduser()
