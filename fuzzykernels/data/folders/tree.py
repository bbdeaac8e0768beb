"""The files under a folder, and which level of its folders holds the splits and the classes."""

import os
import re
from collections import Counter, defaultdict, deque
from collections.abc import Collection, Iterator
from pathlib import Path

from fuzzykernels.data.image_set import Split, split_named
from fuzzykernels.data.labels.spellings import folded
from fuzzykernels.data.problems import Problems
from fuzzykernels.errors import UserError

_CLUTTER = frozenset({"thumbs.db", "desktop.ini", "__macosx"})
Folders = tuple[str, ...]  # from the top down to an image

_DATE = r"d?(19|20)\d\d([\W_]?\d\d){0,2}(t\d+)?(_.*)?"
_PLACE = "site|station|cruise|batch|day|plate|sample|patient|cam(era)?|run|year|part|fold|split"
# "SiteA" and "site a" are places, and "party" is not.
_NO_CLASS = re.compile(
    rf"{_DATE}|({_PLACE})([\W_]*\d+|[\W_]+[a-z]|(?-i:(?<=[a-z])[A-Z]))", re.IGNORECASE
)
_SPLIT_WORD = re.compile(r"(?<![a-z])((train|test)(ing)?|val(id|idation)?)(?![a-z])", re.IGNORECASE)
_SHOWN = 4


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


def splits_named(folders: Collection[str]) -> dict[str, Split]:
    """The splits that folders stand for. seg_train and train2017 do beside seg_test and val2017."""
    found = {name: split for name in folders if (split := split_named(name)) is not None}
    alike = defaultdict[str, dict[str, Split]](dict)
    for name in folders:
        if (word := _SPLIT_WORD.search(name)) and (split := split_named(word[0])) is not None:
            alike[_SPLIT_WORD.sub("/", name, 1)][name] = split
    for each in alike.values():
        found |= each if Split.TRAIN in each.values() and len({*each.values()}) > 1 else {}
    return found


def split_level(paths: Collection[Folders], splits: dict[str, Split]) -> int | None:
    """The position of the folders that name ``splits``, if one of those is for training."""
    paths = [each for each in paths if each and splits.get(each[0]) != Split.UNLABELED]
    for level in range(max(map(len, paths), default=0)):
        named = {each: splits.get(each[level]) if len(each) > level else None for each in paths}
        training = [each for each, split in named.items() if split == Split.TRAIN]
        # Beside bus/ and car/, a train/ with no folders in it is a class.
        has_classes = level == 0 and any(len(each) > 1 for each in training)
        has_others = level > 0 and len({*named.values()} - {None}) > 1
        if training and (has_classes or has_others or None not in named.values()):
            return level
    return None


def check_class_level(paths: Collection[Folders], problems: Problems) -> None:
    """Ask, where the first folders of the labelled images may be years, sites or splits."""
    inner = defaultdict[str, set[str]](set)
    for folders in filter(None, paths):
        inner[folders[0]].update(
            [folded(name) for name in folders[1:] if not _is_no_class(name)][:1]
        )
    spread = Counter(name for names in inner.values() for name in names)
    shared = [name for name, count in spread.items() if count > 1]
    # Among other numbers, 2019 is one more class.
    numbers = [name for name in inner if name.isdigit()]
    odd = [name for name in inner if _is_no_class(name) and split_named(name) != Split.TRAIN]
    odd = odd if all(map(_is_no_class, numbers)) else [n for n in odd if n not in numbers]
    if len(shared) > 1:
        doubt = f"The folders {_some(inner)} hold the same subfolders"
    elif odd:
        doubt = f"The folders {_some(odd)} are named like dates, places or splits"
    else:
        return
    levels = zip(*paths, strict=False)
    choices = (f"--class-level {at} for {_some(set(each))}" for at, each in enumerate(levels, 1))
    problems.error(
        f"{doubt}, so they may be no classes; add {', or '.join(choices) or '--class-level 1'}. "
        "If no folders are classes, give --labels"
    )


def _is_no_class(name: str) -> bool:
    return bool(_NO_CLASS.fullmatch(name)) or split_named(name) is not None


def _some(names: Collection[str]) -> str:
    return ", ".join(sorted(names)[:_SHOWN]) + (", ..." if len(names) > _SHOWN else "")
