"""Everything that is wrong with a data set, gathered so that a user can mend it in one go."""

from collections.abc import Callable
from dataclasses import dataclass, field

from fuzzykernels.errors import UserError

_PLACES_IN_ERROR = 20
_PLACES_IN_NOTE = 3
_LONGEST_PLACE = 300


@dataclass
class Problem:
    """One kind of trouble, with every file or row that has it."""

    message: str
    stops: bool
    places: list[str] = field(default_factory=list)

    def text(self, limit: int) -> str:
        """The message with its count, and then up to ``limit`` places, one a line."""
        if not self.places:
            return self.message
        shown = [place[:_LONGEST_PLACE] for place in self.places[:limit]]
        if more := len(self.places) - len(shown):
            shown.append(f"and {more:,} more; `fuzzykernels check --json` lists them all")
        return "\n  ".join([f"{self.message} ({len(self.places):,}):", *shown])


class Problems:
    """Errors stop training, and notes do not. Places with the same message are kept together."""

    def __init__(self) -> None:
        self._found: dict[str, Problem] = {}

    def error(self, message: str, *places: str) -> None:
        """Something that would spoil a run."""
        self._found.setdefault(message, Problem(message, True)).places.extend(places)

    def note(self, message: str, *places: str) -> None:
        """Something that is left out or decided on the user's behalf."""
        self._found.setdefault(message, Problem(message, False)).places.extend(places)

    def all(self) -> list[Problem]:
        """Notes, and then errors, which a reader of a terminal should see last."""
        return sorted(self._found.values(), key=lambda problem: problem.stops)

    def report(self, note: Callable[[str], None]) -> None:
        """Hand the notes so far to ``note``, and raise the errors as one."""
        problems, self._found = self.all(), {}
        for problem in problems:
            if not problem.stops:
                note(problem.text(_PLACES_IN_NOTE))
        if errors := [problem.text(_PLACES_IN_ERROR) for problem in problems if problem.stops]:
            raise UserError("\n".join(errors))
