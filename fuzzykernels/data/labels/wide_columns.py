"""What the columns of a table with one row an image hold: counts, annotators' labels or neither."""

import math
import re
from collections import Counter
from functools import lru_cache

from fuzzykernels.data.labels.ballots import MAX_CLASSES
from fuzzykernels.data.labels.table import ANNOTATOR_COLUMNS, Table
from fuzzykernels.data.labels.text import heading
from fuzzykernels.data.problems import Problems
from fuzzykernels.errors import UserError

# Columns that describe a row and hold no votes. --classes can still pick one.
_NO_VOTES = re.compile(
    r"|unnamed:\d+|index|(image)?id|path|filename|usage|split|comments?|notes?|remarks?|date|"
    r"time(stamp)?|createdat|total(votes)?|sum|(n|num)?votes|consensus|majority|confidence"
)
# Not every letter: "experts" or "votes" is no annotator.
_NUMBERED_ANNOTATOR = re.compile(
    rf"({'|'.join(ANNOTATOR_COLUMNS)}|reader|observer|reviewer|vote|label)(\d+|[a-r])"
)
# Left out are "1,000", which may be one or a thousand, and "007", which is a name.
_NUMBER = re.compile(r"(?!0\d)[+-]?(\d+(\.\d*|,(?!\d{3}$)\d+)?|\.\d+)([eE][+-]?\d+)?", re.ASCII)
_ENOUGH_ROWS = 10  # to expect that every class is without a vote in one of them


@lru_cache(maxsize=4096)
def number(cell: str) -> float:
    """The value of a cell, with a decimal point or comma, or NaN."""
    return float(cell.replace(",", ".")) if _NUMBER.fullmatch(cell) else math.nan


class WideColumns:
    """A survey of a table's columns, from all of its rows."""

    def __init__(self, table: Table, candidates: list[int]) -> None:
        self._table = table
        self._columns = [c for c in candidates if not _NO_VOTES.fullmatch(heading(table.header[c]))]
        if not self._columns:
            raise UserError(f"{table.path} has no column of labels; name that column 'label'")
        self._rows = 0
        self._values: dict[int, Counter[str]] = {column: Counter() for column in self._columns}
        for _, cells in table.rows(Problems()):
            self._rows += 1
            for column, seen in self._values.items():
                if (cell := cells[column]) and (len(seen) <= MAX_CLASSES or cell in seen):
                    seen[cell] += 1
        self._filled = [column for column in self._columns if self._values[column]]
        self._numeric = [column for column in self._filled if self._holds_numbers(column)]
        self._words = [column for column in self._filled if column not in self._numeric]

    def choose(self, kind: str | None) -> tuple[str, list[int]]:
        """The format, which is detected unless ``kind`` gives it, and the columns of votes."""
        if kind == "wide-annotators" or (kind is None and not self._filled):
            return "wide-annotators", self._columns
        if kind is None and (annotators := self._annotators()):
            return "wide-annotators", annotators
        if kind is None:
            self._insist_on_counts()
        classes = [column for column in self._columns if column not in self._words]
        if len(classes) < 2:
            raise UserError(
                f"{self._table.path} has fewer than two columns of counts among "
                f"{self._table.titles(self._columns)}; if they hold labels, "
                "give --label-format wide-annotators"
            )
        return "wide-counts", sorted(classes, key=lambda column: self._table.header[column])

    def _annotators(self) -> list[int]:
        """The annotators' columns, if their names or the words that they share show them."""
        header = self._table.header
        named = [c for c in self._columns if _NUMBERED_ANNOTATOR.fullmatch(heading(header[c]))]
        if len(named) > 1:
            return self._with_like(named)
        if len(self._filled) == 1 and self._words:
            return self._columns
        if self._sharing_labels(self._words) and len(self._numeric) < 2:
            return self._with_like(named)
        return []

    def _with_like(self, named: list[int]) -> list[int]:
        """A full column that shares no label is a place or a measurement. A sparse one may vote."""
        chosen = {*named, *self._sharing_labels(self._filled)}
        rest = [column for column in self._filled if column not in chosen]
        if sparse := [column for column in rest if 2 * self._values[column].total() <= self._rows]:
            raise self._ambiguous(
                f"{self._table.titles(sparse)} shares no label with the other annotators; "
                "give --label-format wide-annotators if it is one, or rename it 'comment'"
            )
        return [column for column in self._columns if column not in rest]

    def _insist_on_counts(self) -> None:
        if not self._numeric:
            raise self._ambiguous(
                f"its columns {self._table.titles(self._words)} share no label; name the column "
                "of labels 'label', or give --label-format wide-annotators if each is an annotator"
            )
        if len(self._numeric) < 2 or self._sharing_labels(self._words) or not self._are_counts():
            raise self._ambiguous(
                f"the numbers under {self._table.titles(self._numeric)} may be counts of votes "
                "for classes, or annotators' labels; give --label-format wide-counts or "
                "--label-format wide-annotators, or name the one column of labels 'label'"
            )
        never_zero = [
            column
            for column in self._numeric
            if self._values[column].total() == self._rows >= _ENOUGH_ROWS
            and 0 not in map(number, self._values[column])
        ]
        if 0 < len(never_zero) < len(self._numeric):
            raise self._ambiguous(
                f"{self._table.titles(never_zero)} is never 0, so it may be a measurement and no "
                "class; list the class columns with --classes, or give --label-format wide-counts"
            )

    def _are_counts(self) -> bool:
        """Annotators mostly agree, so their rows repeat one number. Rows of counts seldom do."""
        rows = agreeing = with_zeros = unanimous = all_zero = 0
        totals = set()
        for _, cells in self._table.rows(Problems()):
            numbers = [n for column in self._numeric if not math.isnan(n := number(cells[column]))]
            if not (above := Counter(n for n in numbers if n)):
                all_zero += len(numbers) > 1
                continue
            rows += 1
            with_zeros += 0 in numbers
            agreeing += max(above.values()) > max(1, len(numbers) / 2)
            unanimous += 0 in numbers and above.total() == 1 and max(above) > 1
            totals.add(round(sum(numbers), 1))
        if totals == {1}:  # Either one vote a row, or annotators who mostly say 0.
            return all_zero <= rows
        return (
            (len(totals) == 1 and 2 * agreeing < rows)
            or 10 * agreeing <= rows <= 2 * with_zeros
            or (2 * agreeing <= unanimous and rows <= 3 * unanimous)
        )

    def _holds_numbers(self, column: int) -> bool:
        """A few slips do not make a column text, which would drop its class."""
        values = self._values[column]
        numbers = sum(count for cell, count in values.items() if not math.isnan(number(cell)))
        return 2 * numbers >= values.total()

    def _sharing_labels(self, columns: list[int]) -> list[int]:
        spread = Counter(cell for column in columns for cell in self._values[column])
        return [c for c in columns if any(spread[cell] > 1 for cell in self._values[c])]

    def _ambiguous(self, reason: str) -> UserError:
        return UserError(f"{self._table.path} is ambiguous: {reason}")
