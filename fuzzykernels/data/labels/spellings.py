"""Which labels are one class, and which may be no class at all."""

import re
import shlex
import unicodedata
from collections import defaultdict
from collections.abc import Collection, Mapping
from functools import lru_cache

from fuzzykernels.data.labels.text import as_flag
from fuzzykernels.data.problems import Problems

# What R, pandas, Excel, databases and people write in place of nothing.
_MARKS = re.compile(
    r"(?i:#?n/?a|n\.a\.|<na>|nan|null|missing|unlabell?ed)|#[A-Z/0]+[!?]|None|\\N|-+|[?.—–]"
)
_WHOLE_AS_FLOAT = re.compile(r"(0|-?[1-9]\d*)[.,]0")


@lru_cache(maxsize=4096)
def is_mark(cell: str) -> bool:
    """Whether a cell may stand for no label, or for no count."""
    return bool(_MARKS.fullmatch(cell))


@lru_cache(maxsize=4096)  # A table asks for each of its cells.
def folded(label: str) -> str:
    """What the spellings of one class have in common. A single letter's case is its meaning."""
    words = unicodedata.normalize("NFKC", label).split()  # An Asian keyboard types wide letters.
    squeezed = re.sub(r"(?<!\d) | (?!\d)|(?<=[^\W\d])\.$", "", " ".join(words))
    return squeezed if len(squeezed) == 1 else squeezed.casefold()


def whole_numbers(labels: Collection[str]) -> dict[str, str]:
    """pandas writes 1 as 1.0 in a column with gaps, and as 1 in a full one."""
    whole = {text: match[1] for text in labels if (match := _WHOLE_AS_FLOAT.fullmatch(text))}
    return whole if any(number in labels for number in whole.values()) else {}


def merged(uses: Mapping[str, float], kept: Collection[str], problems: Problems) -> dict[str, str]:
    """The class of each label: its spelling among ``kept``, or else the one with most ``uses``."""
    alike, own = defaultdict(list), defaultdict(list)
    for label in sorted(uses, key=lambda each: (-uses[each], "  " in each, each.swapcase())):
        alike[folded(label)].append(label)
    for label in dict.fromkeys(kept):
        own[folded(label)].append(label)
    classes = {}
    for key, labels in alike.items():
        names = own.get(key) or labels[:1]
        for label in labels:
            classes[label] = label if label in names else names[0]
            if label not in names and len(names) > 1:
                problems.error(
                    "Labels that may be either of two classes; mend them, or add them to --classes",
                    f"{label!r} may be {names[0]!r} or {names[1]!r}",
                )
            elif label not in names:
                problems.note(
                    "Reading as one class what differs only by case or spacing, unless --classes "
                    "lists both",
                    f"{label!r} is {names[0]!r}",
                )
    return classes


def check_marks(labels: Collection[str], kept: Collection[str], problems: Problems) -> None:
    """Ask about labels that may mean none, unless they are among the ``kept`` classes."""
    marks = {label for label in labels if is_mark(label)} - ({"-"} if "+" in labels else set())
    if "0" in labels and "-2" not in labels:  # Beside 0, 1 and 2, it is scikit-learn's mark.
        marks |= {"-1", "-1.0"} & set(labels)
    if doubtful := sorted(marks - set(kept)):
        problems.error(
            f"The label{'s' * (len(doubtful) > 1)} {', '.join(map(repr, doubtful))} may mean no "
            f"label, or be a class; add {as_flag('--no-label', doubtful)} if there is none, or "
            f"else {as_flag('--classes', sorted(labels))}"
        )


def check_listed(listed: Collection[str], classes: Collection[str], problems: Problems) -> None:
    """``--classes`` names all the classes, or only some whose spelling leaves a doubt."""
    if absent := [name for name in listed if name not in classes]:
        problems.error(
            f"--classes names {absent[0]!r}, which no image has; the classes are "
            f"{', '.join(map(shlex.quote, sorted(classes)[:50]))}"
        )
    keys = [*map(folded, listed)]
    settles = all(keys.count(folded(n)) > 1 or is_mark(n) or n == "-1" for n in listed)
    if (others := sorted(set(classes) - set(listed))) and not (settles or absent):
        problems.error(
            "--classes leaves out these classes; list them too, or in a label file drop their "
            "votes with --no-label",
            *others,
        )
