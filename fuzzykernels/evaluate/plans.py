"""What a study consists of."""

import re
from pathlib import Path
from typing import Any, NamedTuple


class Arm(NamedTuple):
    """One row of a study's table, trained once for each seed."""

    title: str
    method: str
    data: str | Path
    settings: dict[str, Any]
    published: float | None = None

    @property
    def folder(self) -> str:
        return re.sub(r"\W+", "-", self.title.lower()).strip("-")


class Plan(NamedTuple):
    """A study's rows, and the sentence under its table."""

    arms: list[Arm]
    remark: str
