"""Find the image that a label file means by a path, an address, a file name or a stem."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from urllib.parse import unquote

import numpy as np

from fuzzykernels.data.labels.text import one_spelling
from fuzzykernels.data.pixels.reader import suffixes

MISSING = -1

_Found = dict[str, list[int]]

_ADDRESS = re.compile(r"[a-zA-Z][\w+-]+://([^/?#]*)([^?#]*)")
# Label Studio serves local files under the first, and gives uploads a random prefix.
_LOCAL_FILE = re.compile(r"/data/local-files/?\?d=([^&]*)")
_UPLOAD = re.compile(r"(?:^|/)upload/(?:\d+/)?(?:[0-9a-f]{8}|[0-9a-f]{32})-([^/]+)$")
# Types that are converted before they can be read.
_FOREIGN = re.compile(
    r"\.(hei[cf]|jxl|avif|exr|svg|pdf|eps|dcm|dicom|czi|nd2|lif|lsm|svs|ndpi|mrc|nii|npy|mat|raw|"
    r"dng|cr[23]|nef|arw|orf|raf|rw2)$"
)


def is_file_name(cell: str) -> bool:
    """Whether a cell is the name or the address of an image file."""
    cell, usual = cell.lower(), suffixes(usual=True)
    return cell.endswith(usual) or cell.partition("?")[0].endswith(usual)


def names_a_file(name: str) -> bool:
    """Whether a name ends as an image's of any type does, as a column's title may by chance."""
    return name.lower().endswith(suffixes()) or bool(_FOREIGN.search(name.lower()))


def match(
    wanted: Sequence[str], images: Sequence[str], folder: Path | None, converted: bool = True
) -> tuple[np.ndarray, _Found]:
    """The row of each wanted name or MISSING, and the candidates of names that fit several.

    Folders that a name gives must agree with the image's: ``b/1.png`` never means ``a/1.png``.
    With ``converted``, ``a.ppm`` means ``a.png`` where no other name does.
    """
    paths = [_normal(name) for name in images]
    above = _normal(folder.resolve().as_posix()) + "/" if folder else ""
    literal = {part for path in paths if "%" in path for part in path.split("/") if "%" in part}
    keys = [_normal(_decoded(name, literal)) for name in wanted]
    found: _Found = {}
    spellings: list[Callable[[str], str]] = [str, str.casefold]
    for spell in spellings:
        for search in (_whole_paths, _endings, _under_other_folders):
            if left := {key for key in keys if key not in found}:
                spelt = [spell(path) for path in paths]
                taken = {rows[0]: spell(key) for key, rows in found.items() if "/" in key}
                hits = search(set(map(spell, left)), spelt, spell(above), taken)
                found |= {key: hits[spell(key)] for key in left if spell(key) in hits}
    found |= _served(wanted, keys, paths, found)
    if converted:
        found |= _converted(keys, images, folder, found)
    hits_of = [found.get(key, []) for key in keys]
    rows = np.array([hits[0] if len(hits) == 1 else MISSING for hits in hits_of], np.int64)
    return rows, {name: hits for name, hits in zip(wanted, hits_of, strict=True) if len(hits) > 1}


def _decoded(name: str, literal: set[str]) -> str:
    """An address as its host and path. Percent signs are escapes, unless the images have them."""
    if local := _LOCAL_FILE.search(name):
        name = local[1]
    elif (address := _ADDRESS.match(name)) and is_file_name(address[2]):
        name = address[1] + address[2]
    if "%" in name and literal.isdisjoint(re.split(r"[/\\]", name)):
        return unquote(name)
    return name


def _served(wanted: Sequence[str], keys: list[str], paths: list[str], found: _Found) -> _Found:
    """Uploads, which have lost their folders, and addresses, whose host is no folder."""
    claims = defaultdict(set)
    for name, key in zip(wanted, keys, strict=True):
        if key not in found and (upload := _UPLOAD.search(key)):
            claims[_as_uploaded(upload[1])].add(key)
        elif key not in found and _ADDRESS.match(name):  # Amazon S3 writes a space as a plus.
            claims[_as_uploaded(key.partition("/")[2].replace("+", " "))].add(key)
    if not claims:
        return {}
    hits = _endings(set(claims), list(map(_as_uploaded, paths)), "", {})
    taken = {rows[0] for rows in found.values()}
    # Two uploads of one name may well be two images.
    return {
        min(claimants): hits[tail]
        for tail, claimants in claims.items()
        if tail in hits and len(claimants) == 1 and taken.isdisjoint(hits[tail])
    }


def _converted(
    keys: list[str], images: Sequence[str], folder: Path | None, found: _Found
) -> _Found:
    """Names whose files were saved again as another type, unless another name means those."""
    if not (left := sorted({key for key in keys if key not in found and names_a_file(key)})):
        return {}
    stems = [key.rpartition(".")[0] for key in left]
    rows, several = match(stems, images, folder, converted=False)
    hits = [several.get(stem) or [row] for stem, row in zip(stems, rows.tolist(), strict=True)]
    claims = Counter(row for each in (*hits, *found.values()) for row in each)
    return {
        key: each
        for key, each in zip(left, hits, strict=True)
        if each != [MISSING] and all(claims[row] == 1 for row in each)
    }


def _as_uploaded(path: str) -> str:
    """As Django, under Label Studio, makes a name safe."""
    return re.sub(r"[^-\w./]", "", path.replace(" ", "_")).casefold()


def _normal(name: str) -> str:
    parts = one_spelling(name).replace("\\", "/").split("/")
    return "/".join(part.strip() for part in parts if part not in ("", ".", ".."))


def _forms(path: str) -> list[str]:
    return [path, path.rpartition(".")[0]] if path.lower().endswith(suffixes()) else [path]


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
