"""A header and its rows, whatever file they came from."""

import json
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from functools import cached_property
from itertools import islice
from typing import Any, Self

from fuzzykernels.data.labels import headings
from fuzzykernels.data.labels.text import File, clean, heading, number
from fuzzykernels.data.problems import Problems
from fuzzykernels.errors import UserError

Rows = Iterator[tuple[int, list[str]]]  # each with its line number

_SAMPLE_ROWS = 1000
_MOST_TITLES = 60
_PART = 2**32  # The lines of a table's second part are counted from here.


class Places:
    """Says where a line's number is. Each part of a table has a unit, as "sheet 'May', row"."""

    def __init__(self, *units: str) -> None:
        self.units = units

    def __call__(self, line: int) -> str:
        part, line = divmod(int(line), _PART)
        return f"{self.units[part]} {line}"

    @staticmethod
    def number(part: int, line: int) -> int:
        return part * _PART + line


LINES = Places("line")


class Table:
    """The rows are a stream, so that a wide export need not fit in memory."""

    def __init__(
        self, path: File, header: list[str], records: Callable[[], Rows], place: Places = LINES
    ) -> None:
        self.path, self.header, self.place = path, header, place
        self.headings = [heading(cell) for cell in header]
        self.before_records = False  # as in ``DataOptions``
        self.records = records

    @staticmethod
    def joined(path: File, parts: list["Table"], problems: Problems) -> "Table":
        """The rows of each in turn, under all their columns."""
        if len(parts) == 1:
            return parts[0]
        keys = [part._keys() for part in parts]
        titles: dict[tuple[str, int], str] = {}
        for part, own in zip(parts, keys, strict=True):
            titles |= {key: part.header[at] for key, at in own.items() if key not in titles}
            for _ in part.rows(problems):  # Later readings need not report the same rows again.
                pass

        def rows() -> Rows:
            for position, (part, own) in enumerate(zip(parts, keys, strict=True)):
                order = [own.get(key) for key in titles]
                for line, cells in part.rows(Problems()):
                    yield (
                        Places.number(position, line),
                        ["" if at is None else cells[at] for at in order],
                    )

        place = Places(*(part.place.units[0] for part in parts))
        return Table(path, list(titles.values()), rows, place)

    def _keys(self) -> dict[tuple[str, int], int]:
        """What tells each column from the others, with its position."""
        uses, keys = Counter(self.headings), dict[tuple[str, int], int]()
        for at, (title, name) in enumerate(zip(self.header, self.headings, strict=True)):
            name = name if uses[name] == 1 and len(name) > 1 else title
            keys[name, self.header[:at].count(title)] = at
        return keys

    def renamed(self, header: list[str]) -> "Table":
        """The same rows under another header."""
        return Table(self.path, header, self.records, self.place)

    @classmethod
    def of_dicts(cls, path: File, records: list[tuple[int, dict[str, Any]]], unit: str) -> Self:
        """A column for each key. A value that is not text is written as JSON."""
        keys = list(dict.fromkeys(key for _, record in records for key in record))

        def cell(value: Any) -> str:
            if value is None or isinstance(value, str):
                return clean(value or "")
            return json.dumps(value, ensure_ascii=False)

        def rows() -> Rows:
            return ((line, [cell(each.get(key)) for key in keys]) for line, each in records)

        return cls(path, list(map(clean, keys)), rows, Places(unit))

    def column(self, *names: str) -> int | None:
        """The position of the first of ``names`` that the table has."""
        for name in map(heading, names):
            if self.headings.count(name) > 1:
                title = self.header[self.headings.index(name)]
                raise UserError(f"{self.path} has two columns named {title!r}; rename one")
            if name in self.headings:
                return self.headings.index(name)
        return None

    def require(self, needed_by: str, *names: str) -> int:
        """``column``, for a format or a flag that cannot do without it."""
        if self.header.count(names[0]) == 1:  # It may differ from another only in its case.
            return self.header.index(names[0])
        if (column := self.column(*names)) is None:
            raise UserError(
                f"{self.path} has no column {names[0]!r}, which {needed_by} needs; "
                f"its columns are {self.titles(range(len(self.header)))}"
            )
        return column

    def question(self, doubt: str, flags: str) -> UserError:
        """The error for a table that has two readings, or none."""
        columns = self.titles(range(len(self.header)))
        return UserError(
            f"{self.path} is ambiguous: {doubt}. Its columns are {columns}. Add {flags}"
        )

    def titles(self, columns: Iterable[int]) -> str:
        """The names of ``columns``, for a message."""
        names = [self.header[column][:60] or "(no name)" for column in columns]
        return ", ".join(names[:_MOST_TITLES]) + (", ..." if names[_MOST_TITLES:] else "")

    @cached_property
    def _sample(self) -> list[list[str]]:
        return [cells for _, cells in islice(self.rows(Problems()), _SAMPLE_ROWS)]

    def first_values(self, column: int) -> set[str]:
        """What the filled cells of ``column`` hold in the first rows."""
        return {cells[column] for cells in self._sample} - {""}

    def numbers_its_rows(self, column: int) -> bool:
        """Whether the first rows each have a whole number of their own."""
        values = [number(cells[column]) for cells in self._sample]
        if not values or len({each for each in values if each.is_integer()}) < len(values):
            return False
        return len(values) >= 10 or values == [values[0] + at for at in range(len(values))]

    def says_the_same(self, first: int, second: int) -> bool:
        """Whether, in the first rows, ``second`` is empty or only renames what ``first`` holds."""
        pairs = {(cells[first], cells[second]) for cells in self._sample}
        sides = [set(side) for side in zip(*pairs, strict=True)]
        is_renamed = all(len(side) == len(pairs) for side in sides)
        adds_labels = any(theirs and not ours for ours, theirs in pairs)
        return not self.first_values(second) or (is_renamed and not adds_labels)

    def rows(self, problems: Problems) -> Rows:
        """Each row with content, as wide as the header."""
        width, titles = len(self.header), set(self.header) - {""}
        # A row of votes may hold most titles too, as p.png,1,0 does under image,0,1.
        marks = {title for title in titles if heading(title) in headings.IMAGE} or titles
        marks = titles if self.before_records else marks
        order: list[int | None] | None = None
        for line, cells in self.records():
            if not any(cells):
                continue
            # Joined files repeat the header, and may order its columns differently.
            if not marks.isdisjoint(cells) and len(titles.intersection(cells)) > max(
                1, len(titles) / 2
            ):
                order = [cells.index(title) if title in cells else None for title in self.header]
                order = None if cells[:width] == self.header else order
            elif order is not None:
                yield (
                    line,
                    [cells[at] if at is not None and at < len(cells) else "" for at in order],
                )
            elif any(cells[width:]):
                problems.error(
                    "Rows with more cells than the header; name every column, and put quotes "
                    "around text that holds the separator",
                    f"{self.place(line)}: {', '.join(cells)[:100]}",
                )
            else:
                yield line, cells + [""] * (width - len(cells))
