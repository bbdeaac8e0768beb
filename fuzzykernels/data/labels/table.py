"""A header and its rows, whatever file they came from."""

import json
from collections.abc import Callable, Iterable, Iterator
from functools import cached_property
from itertools import islice
from typing import Any, Self

from fuzzykernels.data.labels.text import File, clean, heading
from fuzzykernels.data.problems import Problems
from fuzzykernels.errors import UserError

Rows = Iterator[tuple[int, list[str]]]  # each with its line number

_SAMPLE_ROWS = 1000
_MOST_TITLES = 60


class Table:
    """The rows are a stream, so that a wide export need not fit in memory."""

    def __init__(
        self, path: File, header: list[str], records: Callable[[], Rows], unit: str = "line"
    ) -> None:
        self.path, self.header, self.unit = path, header, unit
        self.headings = [heading(cell) for cell in header]
        self._records = records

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

        return cls(path, list(map(clean, keys)), rows, unit)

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

    def says_the_same(self, first: int, second: int) -> bool:
        """Whether, in the first rows, ``second`` is empty or only renames what ``first`` holds."""
        pairs = {(cells[first], cells[second]) for cells in self._sample}
        sides = [set(side) for side in zip(*pairs, strict=True)]
        return not self.first_values(second) or all(len(side) == len(pairs) for side in sides)

    def rows(self, problems: Problems) -> Rows:
        """Each row with content, as wide as the header."""
        width, titles = len(self.header), set(self.header) - {""}
        order: list[int | None] | None = None
        for line, cells in self._records():
            if not any(cells):
                continue
            # Joined files repeat the header, and may order its columns differently.
            if not titles.isdisjoint(cells) and len(titles.intersection(cells)) > max(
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
                    f"line {line}: {', '.join(cells)[:100]}",
                )
            else:
                yield line, cells + [""] * (width - len(cells))
