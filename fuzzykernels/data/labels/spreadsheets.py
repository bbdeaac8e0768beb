"""CSV, TSV and .xlsx files as people save them: any separator, a title, blank rows, spaces."""

import csv
import warnings
import zipfile
import zlib
from collections.abc import Collection, Iterable, Iterator
from itertools import islice
from pathlib import Path
from typing import Any

from fuzzykernels.data.labels import headings
from fuzzykernels.data.labels.match import is_file_name
from fuzzykernels.data.labels.table import Rows, Table
from fuzzykernels.data.labels.text import File, check_size, clean, heading, open_lines
from fuzzykernels.data.packages import require
from fuzzykernels.errors import UserError

_SEPARATORS = ",;\t|"
_HEADER_WITHIN = 50  # rows that are not blank
_BAD_WORKBOOK = (zipfile.BadZipFile, zlib.error, LookupError, SyntaxError, TypeError, ValueError)


def read_delimited(path: File, encoding: str, wanted: Collection[str]) -> Table:
    """``wanted`` are the names of columns that the user has given, which mark the header."""
    with open_lines(path, encoding) as lines:
        filled = ((line, text) for line, text in enumerate(lines, 1) if text.strip(" ,;\t\r\n"))
        start = list(islice(filled, _HEADER_WITHIN))
    readings = [(line, _cells(text, each), each) for line, text in start for each in _SEPARATORS]
    line, header, separator = _header(path, readings, wanted)
    return Table(path, header, lambda: _records(path, encoding, separator, line))


def read_workbook(path: Path, wanted: Collection[str]) -> Table:
    """The first sheet, with the values that its formulas last had."""
    require(f"reading {path}", "openpyxl")
    import openpyxl

    try:
        with zipfile.ZipFile(path) as archive:
            check_size(path, sum(member.file_size for member in archive.infolist()))
        # openpyxl warns of styles and extensions that it drops.
        with path.open("rb") as file, warnings.catch_warnings(action="ignore"):
            sheet = openpyxl.load_workbook(file, read_only=True, data_only=True).worksheets[0]
            sheet.reset_dimensions()  # Some programs state them wrongly.
            rows = [_trimmed(map(_text, row)) for row in sheet.iter_rows(values_only=True)]
    except UserError:
        raise
    except _BAD_WORKBOOK as error:
        raise UserError(
            f"{path} is damaged, or is no .xlsx workbook ({error}); save the sheet as CSV"
        ) from error
    filled = ((line, cells, "") for line, cells in enumerate(rows, 1) if cells)
    line, header, _ = _header(path, list(islice(filled, _HEADER_WITHIN)), wanted)
    return Table(path, header, lambda: enumerate(rows[line:], line + 1), "row")


def _text(value: Any) -> str:
    return "" if value is None else str(value)


def _header(
    path: File, readings: list[tuple[int, list[str], str]], wanted: Collection[str]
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
        return _trimmed(next(_parse([text], separator)))
    except csv.Error:
        return []


def _trimmed(cells: Iterable[str]) -> list[str]:
    kept = [clean(cell) for cell in cells]
    while kept and not kept[-1]:
        kept.pop()
    return kept
