"""CSV and TSV files as people save them: any separator, a title, blank rows, spaces."""

import csv
from collections.abc import Collection, Iterable, Iterator
from itertools import islice

from fuzzykernels.data.labels import headings
from fuzzykernels.data.labels.match import is_file_name
from fuzzykernels.data.labels.table import Rows, Table
from fuzzykernels.data.labels.text import File, clean, heading, open_lines
from fuzzykernels.errors import UserError

_SEPARATORS = ",;\t|"
HEADER_WITHIN = 50  # rows that are not blank


def read_delimited(path: File, encoding: str, wanted: Collection[str]) -> Table:
    """``wanted`` are the names of columns that the user has given, which mark the header."""
    with open_lines(path, encoding) as lines:
        filled = ((line, text) for line, text in enumerate(lines, 1) if text.strip(" ,;\t\r\n"))
        start = list(islice(filled, HEADER_WITHIN))
    readings = [(line, _cells(text, each), each) for line, text in start for each in _SEPARATORS]
    line, header, separator = find_header(path, readings, wanted)
    return Table(path, header, lambda: _records(path, encoding, separator, line))


def find_header(
    path: File | str, readings: list[tuple[int, list[str], str]], wanted: Collection[str]
) -> tuple[int, list[str], str]:
    """The first of the rows that look most like a header."""
    if not readings:
        raise UserError(f"{path} is empty; it needs a header such as image,label")
    given = set(map(heading, wanted))

    def rank(reading: tuple[int, list[str], str]) -> tuple[int, ...]:
        names = [heading(cell) for cell in reading[1] if cell]
        is_clear = any(map(headings.marks_a_header, names))
        has_image = is_clear or not set(names).isdisjoint(headings.IMAGE)
        has_label = not set(names).isdisjoint(headings.LABEL)
        width = len(names) if has_image else len(reading[1])
        return len(given.intersection(names)), has_image, is_clear, width, has_label

    possible = [
        each
        for each in readings
        if sum(map(bool, each[1])) + (each[1][:1] == [""]) > 1
        and not any(map(is_file_name, each[1]))
    ]
    if not possible:
        raise UserError(
            f"{path} has no header of two or more columns; it starts with "
            f"{', '.join(readings[0][1])[:80]!r}. Add a row such as image,label"
        )
    return max(possible, key=rank)


def _records(path: File, encoding: str, separator: str, header_line: int) -> Rows:
    with open_lines(path, encoding) as lines:
        raw: list[str] = []

        def noted() -> Iterator[str]:
            for text in islice(lines, header_line, None):
                raw.append(text)
                yield text

        line = header_line + 1
        try:
            for cells in _parse(noted(), separator):
                if len(raw) > 1:  # A stray quote would silently swallow the rows below it.
                    list(_parse(raw, separator, strict=True))
                yield line, [clean(cell) for cell in cells]
                line += len(raw)
                raw.clear()
        except csv.Error as error:
            raise UserError(
                f"{path}, line {line}: cannot read this row ({error}); "
                "look for a quote that is never closed"
            ) from error


def _parse(lines: Iterable[str], separator: str, strict: bool = False) -> Iterator[list[str]]:
    return csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=strict)


def _cells(text: str, separator: str) -> list[str]:
    try:
        return trimmed(next(_parse([text], separator)))
    except csv.Error:
        return []


def trimmed(cells: Iterable[str]) -> list[str]:
    """Cleaned, and without the empty ones at the end."""
    kept = [clean(cell) for cell in cells]
    while kept and not kept[-1]:
        kept.pop()
    return kept
