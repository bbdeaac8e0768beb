"""Files that are written whole or not at all, locks between processes, and users' paths."""

import os
import secrets
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import BinaryIO

from filelock import FileLock, Timeout

PARTIAL_SUFFIX = ".partial"


@contextmanager
def atomic(path: Path) -> Iterator[BinaryIO]:
    """A new file that takes the name ``path`` once it is whole. It can be read and mapped too."""
    partial = path.with_name(f"{path.name}.{secrets.token_hex(4)}{PARTIAL_SUFFIX}")
    try:
        with partial.open("x+b") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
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
    for leftover in path.parent.glob(f"{path.name}*{PARTIAL_SUFFIX}"):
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
