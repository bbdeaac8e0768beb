"""Find the image that a label file means by a path, a file name or a stem."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

import numpy as np

from fuzzykernels.data.image_set import SUFFIXES
from fuzzykernels.data.labels.text import one_spelling

MISSING = -1

_Found = dict[str, list[int]]


def match(
    wanted: Sequence[str], images: Sequence[str], folder: Path | None
) -> tuple[np.ndarray, _Found]:
    """The row of each wanted name or MISSING, and the candidates of names that fit several.

    Folders that a name gives must agree with the image's: ``b/1.png`` never means ``a/1.png``.
    """
    keys = [_normal(name) for name in wanted]
    paths = [_normal(name) for name in images]
    above = _normal(folder.resolve().as_posix()) + "/" if folder else ""
    found: _Found = {}
    spellings: list[Callable[[str], str]] = [str, str.casefold]
    for spell in spellings:
        for search in (_whole_paths, _endings, _under_other_folders):
            if left := {key for key in keys if key not in found}:
                spelt = [spell(path) for path in paths]
                taken = {rows[0]: spell(key) for key, rows in found.items() if "/" in key}
                hits = search(set(map(spell, left)), spelt, spell(above), taken)
                found |= {key: hits[spell(key)] for key in left if spell(key) in hits}
    hits_of = [found.get(key, []) for key in keys]
    rows = np.array([hits[0] if len(hits) == 1 else MISSING for hits in hits_of], np.int64)
    return rows, {name: hits for name, hits in zip(wanted, hits_of, strict=True) if len(hits) > 1}


def _normal(name: str) -> str:
    parts = one_spelling(name).replace("\\", "/").split("/")
    return "/".join(part.strip() for part in parts if part not in ("", ".", ".."))


def _forms(path: str) -> list[str]:
    return [path, path.rpartition(".")[0]] if path.lower().endswith(SUFFIXES) else [path]


def _tails(path: str) -> Iterator[str]:
    while path:
        yield path
        path = path.partition("/")[2]


def _whole_paths(keys: set[str], paths: list[str], above: str, taken: dict[int, str]) -> _Found:
    found = defaultdict(list)
    for row, path in enumerate(paths):
        if path in keys:
            found[path].append(row)
    return found


def _endings(keys: set[str], paths: list[str], above: str, taken: dict[int, str]) -> _Found:
    """File names, stems, and paths that start further down or further up."""
    found = defaultdict(list)
    for row, path in enumerate(paths):
        for form in _forms(above + path):
            for tail in keys.intersection(_tails(form)):
                found[tail].append(row)
    return found


def _under_other_folders(
    keys: set[str], paths: list[str], above: str, taken: dict[int, str]
) -> _Found:
    """Paths from another machine, or from before the folder was renamed."""
    known = defaultdict(list)
    for row, path in enumerate(paths):
        for form in _forms(path):
            known[form].append(row)
    claims = defaultdict(list)
    for key in keys:
        if tail := next((tail for tail in _tails(key) if tail in known), None):
            claims[tail].append(key)
    found: _Found = {}
    for tail, claimants in claims.items():
        # If day1/a.png and day2/a.png both end in the one a.png, at least one is another image.
        rivals = claimants + [taken[row] for row in known[tail] if row in taken]
        longest = set(_tails(max(claimants, key=len)))
        if all(rival in longest for rival in rivals):
            found |= dict.fromkeys(claimants, known[tail])
    return found
