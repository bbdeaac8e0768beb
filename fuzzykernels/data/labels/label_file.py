"""What a label format is, and what its reader is given."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

from fuzzykernels.data.image_set import ImageSet, split_named
from fuzzykernels.data.labels import headings
from fuzzykernels.data.labels.ballots import Ballots
from fuzzykernels.data.labels.headings import find_image_column
from fuzzykernels.data.labels.spellings import is_mark
from fuzzykernels.data.labels.spreadsheets import read_delimited
from fuzzykernels.data.labels.table import Table
from fuzzykernels.data.labels.text import (
    heading,
    listed,
    number,
    open_lines,
    parse_json,
)
from fuzzykernels.data.labels.workbooks import read_sheets, read_workbook, sheet_table
from fuzzykernels.data.problems import Problems
from fuzzykernels.data.record import NONE, SOURCES, Record
from fuzzykernels.errors import UserError

# In place of a suffix: any file that no format claims by its own, and a folder.
TABLE, FOLDER = "", "/"


class Flags(NamedTuple):
    """The options that say how to read a label file."""

    label_format: str | None
    encoding: str
    classes: str | None
    groups: str | None
    image_column: str | None
    label_column: str | None
    annotator_column: str | None
    count_column: str | None
    time_column: str | None
    date_order: str | None
    sheets: str | None
    row_order: str | None
    no_label: str | None
    before_records: bool


@dataclass
class LabelFile:
    """A label file with its flags and its images. Most of the properties are for tables."""

    path: Path
    flags: Flags
    data: ImageSet
    folder: Path | None  # of the images, if they are files
    problems: Problems

    @property
    def suffix(self) -> str:
        return FOLDER if self.path.is_dir() else self.path.suffix.lower()

    @cached_property
    def json(self) -> Any:
        with open_lines(self.path, self.flags.encoding) as lines:
            text = "".join(lines)
        try:
            return parse_json(text)
        except ValueError as error:
            cure = (
                "add --label-format json-lines" if "Extra data" in str(error) else "export it again"
            )
            raise UserError(
                f"{self.path} is not valid JSON ({error}); mend it, or {cure}"
            ) from error

    @cached_property
    def table(self) -> Table:
        flags = self.flags
        given = [*filter(None, (flags.image_column, flags.label_column, flags.annotator_column))]
        if self.suffix != ".xlsx":
            table = read_delimited(self.path, flags.encoding, given)
        elif flags.before_records:
            sheets, _ = read_sheets(self.path, fills_merged=False)
            table = sheet_table(self.path, next(iter(sheets)), sheets, given)
        else:
            chosen = self.listed("sheets")
            table = read_workbook(self.path, chosen, given, flags.label_column, self.problems)
        table.before_records = flags.before_records
        return table

    def listed(self, flag: str) -> list[str]:
        """The names that a flag lists."""
        text = getattr(self.flags, flag)
        if not all(names := listed(text)) or len(set(names)) < len(names) or text == "":
            raise UserError(f"--{flag.replace('_', '-')} is {text!r}; give different names, as A,B")
        return names

    def as_table(self, table: Table) -> "LabelFile":
        """The same file, once a reader has flattened it into ``table``."""
        flat = replace(self)
        flat.table = table
        return flat

    def given_column(self, role: str) -> int | None:
        """The column that the flag for ``role`` names, if it is given."""
        name = getattr(self.flags, f"{role}_column")
        if name is None or (name == "none" and role in ("count", "time")):
            return None
        names = listed(name) if name.startswith('"') else [name]
        return self.table.require(f"--{role}-column", names[0])

    def is_blank(self, cell: str) -> bool:
        """Whether a cell may say nothing. In a column of counts it then does."""
        return not cell or (
            (cell in self._no_label or is_mark(cell)) and not self.flags.before_records
        )

    @cached_property
    def _no_label(self) -> list[str]:
        return self.listed("no_label")

    def holds_numbers(self, column: int) -> bool:
        """Whether most of what a column holds in the first rows is numbers."""
        cells = [cell for cell in self.table.first_values(column) if not self.is_blank(cell)]
        return bool(cells) and 2 * sum(math.isnan(number(cell)) for cell in cells) <= len(cells)

    def class_columns(self) -> list[int]:
        """The columns of counts that ``--classes`` names, unless it names labels."""
        names, table = self.listed("classes"), self.table
        names_a_column = not set(table.headings).isdisjoint(map(heading, names))
        are_counts = names_a_column or self.flags.label_format == "wide-counts"
        return [table.require("--classes", name) for name in names] if are_counts else []

    def listed_label_columns(self) -> list[int]:
        """The annotators' columns, if ``--label-column`` lists several."""
        text = self.flags.label_column or ""
        if heading(text) in self.table.headings or len(names := listed(text)) < 2:
            return []
        return [self.table.require("--label-column", name) for name in names]

    @cached_property
    def is_own(self) -> bool:
        """Whether it says where its labels came from. Other tables' ``source`` may be a camera."""
        source = self.table.column("source")
        found = set() if source is None else set(map(str.lower, self.table.first_values(source)))
        return bool(found & set(SOURCES) - {NONE}) or found == {NONE}

    @cached_property
    def group_column(self) -> int | None:
        name = self.flags.groups or (
            "group" if self.is_own and not self.flags.before_records else None
        )
        return None if name is None else self.table.column(name)

    @cached_property
    def split_column(self) -> int | None:
        """``split``, or a column with a like name that holds the name of one."""
        table = self.table
        taken = {heading(self.flags.label_column or ""), *map(heading, self.listed("classes"))}
        for column, name in enumerate(() if self.flags.before_records else table.headings):
            if name in headings.SPLIT and name not in taken and column != self.group_column:
                names_one = {*map(split_named, table.first_values(column))} - {None}
                if names_one or (name == "split" and not self._may_count(column)):
                    return column
        return None

    def _may_count(self, column: int) -> bool:
        """In a table of counts, ``split`` may be a class."""
        return (
            self.holds_numbers(column)
            and self.table.column(*headings.LABEL) is None
            and self.flags.label_column is None
        )

    @cached_property
    def image_column(self) -> int:
        if (given := self.given_column("image")) is not None:
            return given
        return find_image_column(self.table, self.data.names, self.folder)

    def other_columns(self, *taken: int | None) -> list[int]:
        """The columns besides these, and those of the image, its group and its split."""
        taken = (*taken, self.image_column, self.group_column, self.split_column)
        return [column for column in range(len(self.table.header)) if column not in taken]

    def note_unread(self, *read: int | None) -> None:
        """Tell the user which other columns are left out."""
        if named := [column for column in self.other_columns(*read) if self.table.header[column]]:
            self.problems.note(f"Not reading the label file's columns {self.table.titles(named)}")

    def image_of(self, ballots: Ballots, cells: list[str], line: int) -> int | None:
        """``Ballots.image`` for a row of the table."""
        text = "" if self.split_column is None else cells[self.split_column]
        if (split := "" if self.is_blank(text) else split_named(text)) is None:
            self.problems.error(
                "Cells that name no split; write train, val or test, or rename their column",
                f"{ballots.place(line)}: {text!r}",
            )
        group, named = self.group_of(cells), "" if split is None else str(split)
        return ballots.image(cells[self.image_column], line, group=group, split=named)

    def group_of(self, cells: list[str]) -> str:
        group = "" if self.group_column is None else cells[self.group_column]
        return "" if group in self._no_label else group


class LabelFormat(NamedTuple):
    """A file is of this format by ``--label-format``, or by its suffix and ``recognises``."""

    names: tuple[str, ...]
    read: Callable[[LabelFile], tuple[str, Ballots | Record]]  # also says by which of the names
    recognises: Callable[[LabelFile], bool] = lambda file: True
    suffixes: tuple[str, ...] = (TABLE,)
