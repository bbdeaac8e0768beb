"""What a study is asked for, and what it consists of."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

from fuzzykernels.errors import UserError
from fuzzykernels.options import flag

STUDY_NAMES = ("syn-ce", "foc-ablation", "epochs", "labels", "seed-images", "compare")
SIZES = ("full", "reduced")


class Request(NamedTuple):
    """An empty list leaves the choice to the study. ``settings`` go to every run."""

    name: str
    reduced: bool
    data: Sequence[str | Path]
    methods: Sequence[str]
    labeled: Sequence[int]
    epochs: Sequence[int]
    seeds: Sequence[int]
    settings: dict[str, Any]

    def single(self, name: str) -> Any:
        """The value of a list that this study takes at most one of."""
        values = getattr(self, name)
        if len(values) > 1:
            raise UserError(f"the study {self.name} takes one {flag(name)}, not {len(values)}")
        return values[0] if values else None


class Arm(NamedTuple):
    """One row of a study's table, trained once for each seed in ``runs/{folder}-seed-{seed}``."""

    title: str
    folder: str
    method: str
    data: str | Path
    settings: dict[str, Any]
    published: float | None = None


class Plan(NamedTuple):
    """A study's rows, and the sentences under its table."""

    arms: list[Arm]
    seeds: Sequence[int]
    remark: str = ""
    keeps_stored_settings: bool = False  # A stored run may have settings that are not given now.


def slug(title: str) -> str:
    """A title as the name of a folder."""
    return re.sub(r"\W+", "-", title.lower()).strip("-")


def data_name(data: str | Path) -> str:
    """The last part of a folder's path, or the name of a data set."""
    path = Path(data)
    return path.resolve().name if path.name in ("", "..") else path.name


def by_name(data: Sequence[str | Path]) -> dict[str, str | Path]:
    """Data sets under the names that their runs' folders start with."""
    named: dict[str, str | Path] = {}
    for each in data:
        if (other := named.setdefault(data_name(each), each)) != each:
            raise UserError(
                f"{other} and {each} have the same name, so their runs would share folders; "
                "rename one, or give each its own --out"
            )
    return named
