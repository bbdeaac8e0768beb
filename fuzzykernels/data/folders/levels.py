"""Signs that a level of folders holds years, sites or splits, and no classes."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence

from fuzzykernels.data.problems import Problems

_SPLIT = r"(train|test)(ing)?|val(id|idation)?|dev|eval|holdout|(fold|split)[\W_]*\d+"
_DATE = r"d?(19|20)\d\d([\W_]?\d\d){0,2}(t\d+)?"
_PLACE = (
    r"(site|station|cruise|batch|day|plate|sample|patient|camera|run|year|part)[\W_]*(\d+|[a-z])"
)
_SPLITS = rf"({_SPLIT})([\W_]?(set|data|images))?"
_NO_CLASS = re.compile(f"{_SPLITS}|{_DATE}|{_PLACE}", re.IGNORECASE)


def note_doubtful_classes(below: Iterable[Sequence[str]], level: int, problems: Problems) -> None:
    """``below`` has each labelled image's folders from its class's, which is at ``level``, down."""
    inner = defaultdict[str, set[str]](set)
    for folders in below:
        inner[folders[0]].update(folders[1:2])
    spread = Counter(name for names in inner.values() for name in names)
    shared = sorted(name for name, count in spread.items() if count > 1)
    cure = f"; if the next level holds the classes, add --class-level {level + 1}"
    odd = sorted(filter(_NO_CLASS.fullmatch, inner))
    if len(shared) > 1 and not all(map(_NO_CLASS.fullmatch, shared)):
        classes = ", ".join(sorted(inner)[:6]) + (", ..." if len(inner) > 6 else "")
        problems.note(f"Warning: the classes {classes} hold the same subfolders{cure}", *shared)
    elif odd:
        problems.note(
            "Warning: these folders are read as classes, but are named like dates, places or "
            f"splits{cure if spread else '; if they are, give --labels'}",
            *odd,
        )
