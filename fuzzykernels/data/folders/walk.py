"""The files under a folder, through links, with each folder read once."""

import os
from collections import deque
from collections.abc import Iterator
from pathlib import Path

from fuzzykernels.data.problems import Problems
from fuzzykernels.errors import UserError

_CLUTTER = frozenset({"thumbs.db", "desktop.ini", "__macosx"})


def walk(root: Path, problems: Problems) -> Iterator[str]:
    """Paths from ``root``. A folder goes by its own name, if it has one there, and not a link's."""
    seen: dict[Path, str] = {}
    folders, links = [(root.resolve(), "")], deque[tuple[Path, str]]()
    above = set(root.resolve().parents)
    while folders or links:
        path, prefix = folders.pop() if folders else links.popleft()
        if (real := path.resolve()) in seen:
            problems.note(
                "Skipping links to folders that are read already",
                f"{prefix} is {seen[real] or './'}",
            )
            continue
        if real in above or real in path.parents:
            problems.note("Skipping links that lead up and out of the folder", prefix)
            continue
        seen[real], inner = prefix, []
        try:
            with os.scandir(real) as entries:
                for entry in entries:
                    if entry.name.startswith(".") or entry.name.lower() in _CLUTTER:
                        continue
                    if Path(entry).is_dir() if entry.is_symlink() else entry.is_dir():
                        inner.append((entry.name, entry.is_symlink()))
                    else:
                        yield prefix + entry.name
        except OSError as error:
            if not prefix:
                raise UserError(f"cannot list {root}: {error.strerror}") from error
            problems.error("Cannot list these folders; mend or remove them", f"{prefix}: {error}")
        for name, is_link in sorted(inner):
            (links if is_link else folders).append((real / name, f"{prefix}{name}/"))
