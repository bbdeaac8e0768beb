"""A CSV or TSV file as spreadsheets save it: any separator, a title, blank rows, spaces."""

import csv
from collections.abc import Iterable, Iterator
from itertools import islice
from pathlib import Path

from fuzzykernels.data.image_set import SUFFIXES
from fuzzykernels.data.labels.text import clean, heading, open_text
from fuzzykernels.data.problems import Problems
from fuzzykernels.errors import UserError

# Where a table has several, the earlier name wins. Those in _VAGUE can also start a title.
_CLEAR = (
    "imgfilename imagepath imgpath filepath path imagefilename imagefile filename image img "
    "imagename imgname images imageid imgid objectid"
)
_VAGUE = "file fname picture photo name id item task"
IMAGE_COLUMNS = tuple(f"{_CLEAR} {_VAGUE}".split())
LABEL_COLUMNS = ("label", "classlabel", "class", "classname", "category", "labels", "annotation")
ANNOTATOR_COLUMNS = tuple(
    role + ending
    for role in ("annotator", "rater", "labeler", "labeller", "worker", "user", "expert", "coder")
    for ending in ("", "id", "name")
)

_SEPARATORS = ",;\t|"
_HEADER_WITHIN = 50  # lines that are not blank


class Table:
    """The header, and the rows as a stream, so that a wide export need not fit in memory."""

    def __init__(self, path: Path, encoding: str) -> None:
        self.path = path
        self._encoding = encoding
        self._separator, self._header_line, self.header = self._find_header()
        self._headings = [heading(cell) for cell in self.header]

    def column(self, *names: str) -> int | None:
        """The position of the first of ``names`` that the table has."""
        for name in map(heading, names):
            if self._headings.count(name) > 1:
                title = self.header[self._headings.index(name)]
                raise UserError(f"{self.path} has two columns named {title!r}; rename one")
            if name in self._headings:
                return self._headings.index(name)
        return None

    def require(self, kind: str, *names: str) -> int:
        """``column``, for a format ``kind`` that cannot do without it."""
        if (column := self.column(*names)) is None:
            raise UserError(
                f"{self.path} has no column {names[0]!r}, which the {kind} format needs; "
                f"its columns are {self.titles(range(len(self.header)))}"
            )
        return column

    def titles(self, columns: Iterable[int]) -> str:
        """The names of ``columns``, for a message."""
        names = [self.header[column] or "(no name)" for column in columns]
        return ", ".join(names[:12]) + (", ..." if names[12:] else "")

    def rows(self, problems: Problems) -> Iterator[tuple[int, list[str]]]:
        """The line number and cells of each row with content, as wide as the header."""
        width = len(self.header)
        for line, cells in self._records():
            if not any(cells) or cells[:width] == self.header:  # Joined files repeat the header.
                continue
            if any(cells[width:]):
                problems.error(
                    "Rows with more cells than the header; name every column, and put quotes "
                    f"around text that holds {self._separator!r}",
                    f"line {line}: {self._separator.join(cells)[:100]}",
                )
            else:
                yield line, cells + [""] * (width - len(cells))

    def _records(self) -> Iterator[tuple[int, list[str]]]:
        with open_text(self.path, self._encoding) as file:
            raw: list[str] = []

            def lines() -> Iterator[str]:
                for text in islice(file, self._header_line, None):
                    raw.append(text)
                    yield text

            line = self._header_line + 1
            try:
                for cells in _parse(lines(), self._separator):
                    if len(raw) > 1:  # A stray quote would silently swallow the rows below it.
                        list(_parse(raw, self._separator, strict=True))
                    yield line, [clean(cell) for cell in cells]
                    line += len(raw)
                    raw.clear()
            except csv.Error as error:
                raise UserError(
                    f"{self.path}, line {line}: cannot read this row ({error}); "
                    "look for a quote that is never closed"
                ) from error

    def _find_header(self) -> tuple[str, int, list[str]]:
        """The separator, line and cells of the row that looks most like a header."""
        with open_text(self.path, self._encoding) as file:
            numbered = (
                (line, text) for line, text in enumerate(file, 1) if text.strip(" ,;\t\r\n")
            )
            start = list(islice(numbered, _HEADER_WITHIN))
        if not start:
            raise UserError(f"{self.path} is empty; it needs a header such as image,label")
        candidates = [
            (rank, -line, separator, cells)
            for line, text in start
            for separator in _SEPARATORS
            if (rank := _rank(cells := _cells(text, separator)))
        ]
        if not candidates:
            raise UserError(
                f"{self.path} has no header with a column for the image and one more; it starts "
                f"with {start[0][1].strip()[:80]!r}. Add a row such as image,label, or name the "
                "column of file names 'image'"
            )
        _, line, separator, cells = max(candidates)
        return separator, -line, cells


def _parse(lines: Iterable[str], separator: str, strict: bool = False) -> Iterator[list[str]]:
    return csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=strict)


def _cells(text: str, separator: str) -> list[str]:
    try:
        cells = [clean(cell) for cell in next(_parse([text], separator))]
    except csv.Error:
        return []
    while cells and not cells[-1]:
        cells.pop()
    return cells


def _rank(cells: list[str]) -> tuple[bool, int, bool] | None:
    """How much ``cells`` look like a header, or None if they cannot be one."""
    names = [heading(cell) for cell in cells if cell]
    is_data = any(cell.lower().endswith(SUFFIXES) for cell in cells)
    if is_data or len(names) < 2 or set(names).isdisjoint(IMAGE_COLUMNS):
        return None
    clear = not set(names).isdisjoint(_CLEAR.split())
    return clear, len(names), not set(names).isdisjoint(LABEL_COLUMNS)
