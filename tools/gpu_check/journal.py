"""What a step's processes have checked so far: a line of JSON each time, so a kill loses none."""

import contextlib
import json
from collections.abc import Iterable
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

_LONGEST_MESSAGE = 4000


@dataclass(frozen=True)
class Check:
    """One test, benchmark or run. ``outcome`` is passed, failed, skipped or unfinished."""

    name: str
    outcome: str
    message: str = ""
    data: Any = None


@dataclass(frozen=True)
class Journal:
    """A file that several processes append to."""

    path: Path

    @classmethod
    def of(cls, step: str, folder: Path) -> "Journal":
        return cls(folder / f"{step}.jsonl")

    def plan(self, names: Iterable[str]) -> None:
        """Announce checks, which count as unfinished until they are recorded."""
        self._append([Check(name, "unfinished") for name in names])

    def record(self, name: str, outcome: str, message: str = "", data: Any = None) -> None:
        if len(message) > _LONGEST_MESSAGE:
            half = _LONGEST_MESSAGE // 2
            message = f"{message[:half]}\n[...]\n{message[-half:]}"
        self._append([Check(name, outcome, message, data)])

    def read(self) -> dict[str, Check]:
        """The last word on each check, except that its first failure stands."""
        checks: dict[str, Check] = {}
        for line in self.path.read_bytes().splitlines() if self.path.exists() else ():
            with contextlib.suppress(ValueError):  # a line that a kill cut short
                check = Check(**json.loads(line))
                before = checks.setdefault(check.name, check)
                if before.outcome != "failed" and check.outcome != "unfinished":
                    checks[check.name] = check
        return checks

    def _append(self, checks: list[Check]) -> None:
        # One write, so that the lines of two processes never mix.
        with self.path.open("ab", buffering=0) as file:
            file.write("".join(json.dumps(asdict(check)) + "\n" for check in checks).encode())
