"""The visible sheets of an .xlsx workbook that hold labels, as one table."""

import re
import warnings
import zipfile
import zlib
from collections.abc import Collection
from itertools import islice
from pathlib import Path, PureWindowsPath

from fuzzykernels.data.image_set import split_named
from fuzzykernels.data.labels import headings
from fuzzykernels.data.labels.match import is_file_name
from fuzzykernels.data.labels.spreadsheets import HEADER_WITHIN, find_header, trimmed
from fuzzykernels.data.labels.table import Places, Rows, Table
from fuzzykernels.data.labels.text import as_flag, check_size, heading
from fuzzykernels.data.packages import require
from fuzzykernels.data.problems import Problems
from fuzzykernels.errors import UserError

_BAD_WORKBOOK = (zipfile.BadZipFile, zlib.error, LookupError, SyntaxError, TypeError, ValueError)

Sheets = dict[str, list[list[str]]]


def read_sheets(path: Path, fills_merged: bool = True) -> tuple[Sheets, list[str]]:
    """Each sheet's rows, with the values that its formulas last had, and which are visible."""
    require(f"reading {path}", "openpyxl")
    import openpyxl

    try:
        with zipfile.ZipFile(path) as archive:
            check_size(path, sum(member.file_size for member in archive.infolist()))
        # openpyxl warns of styles and extensions that it drops.
        with path.open("rb") as file, warnings.catch_warnings(action="ignore"):
            book, sheets = openpyxl.load_workbook(file, read_only=True, data_only=True), {}
            for sheet in book.worksheets:
                sheet.reset_dimensions()  # Some programs state them wrongly.
                sheets[sheet.title] = [
                    trimmed("" if value is None else str(value) for value in row)
                    for row in sheet.iter_rows(values_only=True)
                ]
                if fills_merged:  # A sheet that is read as a stream does not list its merges.
                    _fill_merged(sheets[sheet.title], sheet._get_source().read())
    except UserError:
        raise
    except _BAD_WORKBOOK as error:
        raise UserError(
            f"{path} is damaged, or is no .xlsx workbook ({error}); save the sheet as CSV"
        ) from error
    return sheets, [sheet.title for sheet in book.worksheets if sheet.sheet_state == "visible"]


def _fill_merged(rows: list[list[str]], source: bytes) -> None:
    """A cell that is merged down over several rows holds for each."""
    from openpyxl.utils import range_boundaries

    for span in re.findall(rb'mergeCell ref="(\w+:\w+)"', source):
        column, first, _, last = range_boundaries(span.decode())
        value = rows[first - 1][column - 1 : column] if first <= len(rows) else []
        for row in filter(None, rows[first:last] if value else ()):
            row += [""] * (column - len(row))
            row[column - 1] = value[0]


def sheet_table(path: Path, name: str, sheets: Sheets, wanted: Collection[str]) -> Table:
    """``wanted`` are the names of columns that the user has given."""
    rows, unit = sheets[name], "row" if len(sheets) == 1 else f"sheet {name!r}, row"
    filled = ((line, cells, "") for line, cells in enumerate(rows, 1) if cells)
    where = path if len(sheets) == 1 else f"sheet {name!r} of {path}"
    line, header, _ = find_header(where, list(islice(filled, HEADER_WITHIN)), wanted)
    return Table(path, header, lambda: enumerate(rows[line:], line + 1), Places(unit))


def read_workbook(
    path: Path, chosen: list[str], wanted: Collection[str], label: str | None, problems: Problems
) -> Table:
    """The sheets that are ``chosen``, or else all like the clearest. ``label`` is that flag."""
    sheets, visible = read_sheets(path)
    if absent := [name for name in chosen if name not in sheets]:
        raise UserError(f"{path} has no sheet {absent[0]!r}; its sheets are {', '.join(sheets)}")
    tables, failures = {}, {}
    for name in chosen or visible:
        try:
            tables[name] = sheet_table(path, name, sheets, wanted)
        except UserError as error:
            if chosen:
                raise UserError(f"{error}, or leave the sheet out of --sheets") from error
            failures[name] = error
    if not tables:
        raise next(iter(failures.values()), UserError(f"{path} has no visible sheet"))
    filled = {name: each for name, each in tables.items() if next(each.rows(Problems()), None)}
    parts = {name: _Sheet(table, label) for name, table in (filled or tables).items()}
    main = max(parts.values(), key=lambda each: (each.image is not None, each.label is not None))
    read = {name: each for name, each in parts.items() if chosen or each.is_like(main)}
    doubtful = [n for n, each in parts.items() if n not in read and each.may_label(main)]
    doubtful += [n for n in failures if any(is_file_name(c) for row in sheets[n] for c in row)]
    if doubtful:
        raise UserError(
            f"{path} is ambiguous: the sheet {doubtful[0]!r} may hold labels too, under another "
            f"header or none. Add {as_flag('--sheets', [*read])} to leave it out, or list it too"
        )
    if unread := [name for name in sheets if name not in read and any(sheets[name])]:
        problems.note(f"Reading the sheets {', '.join(read)}, and not {', '.join(unread)}")
    joined = [each.named_as(main) for each in read.values()]
    if len(read) > 1 and None not in map(split_named, read) and "split" not in main.table.headings:
        joined = [*map(_with_split, joined, read)]
    return Table.joined(path, joined, problems)


def _with_split(table: Table, name: str) -> Table:
    """Sheets called train and test keep those splits."""

    def rows() -> Rows:
        return ((line, [name, *cells]) for line, cells in table.records())

    return Table(table.path, ["split", *table.header], rows, table.place)


class _Sheet:
    """A sheet's table, with its columns of images and of labels where they are plain to see."""

    def __init__(self, table: Table, label: str | None) -> None:
        self.table, every = table, range(len(table.header))
        files = [at for at in every if any(map(is_file_name, table.first_values(at)))]
        named = [at for at in every if table.headings[at] in headings.CLEAR_IMAGE]
        self.image = next(iter(files + named), None)
        self.label = table.column(*([label] if label else headings.LABEL))
        self.others = [at for at in every if at != self.image and table.header[at]]

    def is_like(self, main: "_Sheet") -> bool:
        if set(self.table.headings) - {""} == set(main.table.headings) - {""}:
            return True
        return None not in (self.image, self.label, main.label) and self._roles() == main._roles()

    def may_label(self, main: "_Sheet") -> bool:
        """Facts about the same images, such as their sites, share no word with the labels."""
        if self.image is None:  # A legend of the classes has other titles.
            shared = set(self.table.headings) & set(main.table.headings) - {""}
            return len(shared) > 1 or (
                self.label is not None and (main.image is None or bool(shared))
            )
        words = main._words(main.others if main.label is None else [main.label])
        is_labelled = self.label is not None or len(self.others) == 1
        is_apart = main.image is not None and self._stems().isdisjoint(main._stems())
        return is_labelled or is_apart or bool(words & self._words(self.others))

    def _stems(self) -> set[str]:
        cells = (cells[self.image or 0] for _, cells in self.table.rows(Problems()))
        return {PureWindowsPath(cell).stem for cell in cells}

    def named_as(self, main: "_Sheet") -> Table:
        header, label = list(self.table.header), self.label
        if main.label is not None and label is None:
            if len(self.others) > 1:
                raise self.table.question("its sheets have unlike layouts", "--sheets with one")
            label = self.others[0]
        for own, other in ((self.image, main.image), (label, main.label)):
            if own is not None and other is not None:
                title = main.table.header[other]
                header[own] = header[own] if heading(title) in self.table.headings else title
        return self.table.renamed(header)

    def _roles(self) -> tuple[bool, bool]:
        names = self.table.headings
        return not set(names).isdisjoint(headings.ANNOTATOR), any(
            map(headings.COUNT.fullmatch, names)
        )

    def _words(self, columns: list[int]) -> set[str]:
        cells = (cell for at in columns for cell in self.table.first_values(at))
        return {*map(heading, cells), *(self.table.headings[at] for at in columns)}
