"""What the columns of a table with one row an image hold: counts, annotators' labels or neither."""

import math
import re
from collections import Counter
from functools import lru_cache

from fuzzykernels.data.labels import headings
from fuzzykernels.data.labels.ballots import MAX_CLASSES
from fuzzykernels.data.labels.table import Table
from fuzzykernels.data.problems import Problems
from fuzzykernels.errors import UserError

# Columns that describe a row and hold no votes. --classes can still pick one.
_NO_VOTES = re.compile(
    r"|unnamed:\d+|index|(image)?id|path|filename|usage|split|comments?|notes?|remarks?|date|"
    r"time(stamp)?|createdat|total(votes)?|sum|(n|num)?votes|consensus|majority|confidence"
)
# Left out are "1,000", which may be one or a thousand, and "007", which is a name.
_NUMBER = re.compile(r"(?!0\d)[+-]?(\d+(\.\d*|,(?!\d{3}$)\d+)?|\.\d+)([eE][+-]?\d+)?", re.ASCII)
_ENOUGH_ROWS = 10  # to expect that every class is without a vote in one of them
_ENOUGH_PAIRS = 20  # of labels on one image, to expect annotators to agree more than by chance
_LEAST_KAPPA = 0.2

_AS_LABELS = "--label-column NAME, or --label-column A,B if each column is an annotator's labels"
_AS_EITHER = f"--label-format wide-counts, --label-format wide-annotators, {_AS_LABELS}"


@lru_cache(maxsize=4096)
def number(cell: str) -> float:
    """The value of a cell, with a decimal point or comma, or NaN."""
    return float(cell.replace(",", ".")) if _NUMBER.fullmatch(cell) else math.nan


class WideColumns:
    """A survey of a table's columns, from all of its rows."""

    def __init__(self, table: Table, image: int, candidates: list[int]) -> None:
        self._table, self._image = table, image
        self._columns = [c for c in candidates if not _NO_VOTES.fullmatch(table.headings[c])]
        if not self._columns:
            raise table.question("no column is known to hold the labels", "--label-column NAME")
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
        table = self._table
        named = [
            c for c in self._columns if headings.NUMBERED_ANNOTATOR.fullmatch(table.headings[c])
        ]
        if len(self._filled) == 1 and self._words:
            return self._columns
        if len(named) < 2 and not (self._sharing_labels(self._words) and len(self._numeric) < 2):
            return []
        chosen = sorted({*named, *self._sharing_labels(self._filled)})
        # A full column that shares no label is a place or a measurement. A sparse one may vote.
        rest = [column for column in self._filled if column not in chosen]
        if sparse := [column for column in rest if 2 * self._values[column].total() <= self._rows]:
            doubt = f"{table.titles(sparse)} shares no label with the other annotators"
            raise table.question(doubt, _AS_LABELS)
        if doubt := self._unlike_annotators(chosen, [c for c in chosen if c not in named]):
            raise table.question(
                doubt, f"{_AS_LABELS}. With one vote a row, add --annotator-column"
            )
        return [column for column in self._columns if column not in rest]

    def _unlike_annotators(self, columns: list[int], guessed: list[int]) -> str:
        """What speaks against ``guessed``, which only their words make annotators, if anything."""
        titles = self._table.titles(columns)
        spread = Counter(cell for column in columns for cell in self._values[column])
        for column in guessed:
            values = self._values[column]
            if 2 * sum(values[cell] for cell in values if spread[cell] > 1) < values.total():
                return f"{titles} share only a few of their words"
            if headings.NO_PERSON.fullmatch(self._table.headings[column]):
                return f"{self._table.titles([column])} is not named like a person's labels"
        if not guessed:
            return ""
        pairs = agreeing = 0
        seen: dict[str, list[str]] = {}
        for _, cells in self._table.rows(Problems()):
            labels = [cells[column] for column in columns]
            earlier = seen.setdefault(cells[self._image], labels) if cells[self._image] else labels
            if any(old and new and old != new for old, new in zip(earlier, labels, strict=True)):
                return f"{cells[self._image]} has several rows that differ under {titles}"
            counts = Counter(filter(None, labels))
            pairs += math.comb(counts.total(), 2)
            agreeing += sum(math.comb(count, 2) for count in counts.values())
        pooled = sum((self._values[column] for column in columns), Counter[str]())
        chance = sum(count**2 for count in pooled.values()) / pooled.total() ** 2
        if pairs >= _ENOUGH_PAIRS and agreeing / pairs < chance + _LEAST_KAPPA * (1 - chance):
            return f"{titles} agree little more than by chance"
        return ""

    def _insist_on_counts(self) -> None:
        table = self._table
        if not self._numeric:
            raise table.question(f"{table.titles(self._words)} share no label", _AS_LABELS)
        if len(self._numeric) < 2 or self._sharing_labels(self._words) or not self._are_counts():
            raise table.question(
                f"the numbers under {table.titles(self._numeric)} may be counts of votes for "
                "classes, or annotators' labels",
                _AS_EITHER,
            )
        never_zero = [
            column
            for column in self._numeric
            if self._values[column].total() == self._rows >= _ENOUGH_ROWS
            and 0 not in map(number, self._values[column])
        ]
        if 0 < len(never_zero) < len(self._numeric):
            raise table.question(
                f"{table.titles(never_zero)} is never 0, so it may be a measurement and no class",
                "--classes with the class columns, or --label-format wide-counts",
            )

    def _are_counts(self) -> bool:
        """Annotators mostly agree, so their rows repeat one number. Rows of counts seldom do."""
        rows = agreeing = with_zeros = unanimous = all_zero = 0
        totals = set()
        for _, cells in self._table.rows(Problems()):
            numbers = [n for column in self._numeric if not math.isnan(n := number(cells[column]))]
            if not (above := Counter(n for n in numbers if n)):
                if numbers and not all(cells[column] for column in self._numeric):
                    return False  # A 0 among blanks is somebody's label.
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
