"""What a label format is, and what its reader is given."""

import csv
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

from fuzzykernels.data.image_set import ImageSet, split_named
from fuzzykernels.data.labels import headings
from fuzzykernels.data.labels.ballots import Ballots
from fuzzykernels.data.labels.image_column import find_image_column
from fuzzykernels.data.labels.spreadsheets import read_delimited, read_workbook
from fuzzykernels.data.labels.table import Table
from fuzzykernels.data.labels.text import heading, one_spelling, open_lines, parse_json
from fuzzykernels.data.problems import Problems
from fuzzykernels.data.record import NONE, SOURCES, Record
from fuzzykernels.errors import UserError


class Flags(NamedTuple):
    """The options that say how to read a label file."""

    label_format: str | None
    encoding: str
    classes: str | None
    groups: str | None
    image_column: str | None
    label_column: str | None
    annotator_column: str | None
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
        return self.path.suffix.lower()

    @cached_property
    def json(self) -> Any:
        with open_lines(self.path, self.flags.encoding) as lines:
            text = "".join(lines)
        try:
            return parse_json(text)
        except ValueError as error:
            raise UserError(
                f"{self.path} is not valid JSON ({error}); mend it or export it again"
            ) from error

    @cached_property
    def table(self) -> Table:
        flags = self.flags
        given = flags.image_column, flags.label_column, flags.annotator_column
        if self.suffix == ".xlsx":
            return read_workbook(self.path, list(filter(None, given)))
        return read_delimited(self.path, flags.encoding, list(filter(None, given)))

    def as_table(self, table: Table) -> "LabelFile":
        """The same file, once a reader has flattened it into ``table``."""
        flat = replace(self)
        flat.table = table
        return flat

    def given_column(self, role: str) -> int | None:
        """The column that the flag for ``role`` names, if it is given."""
        name = getattr(self.flags, f"{role}_column")
        return None if name is None else self.table.require(f"--{role}-column", name)

    def listed_label_columns(self) -> list[int]:
        """The annotators' columns, if ``--label-column`` lists several."""
        listed = self.flags.label_column or ""
        if "," not in listed or heading(listed) in self.table.headings:
            return []
        return [self.table.require("--label-column", name) for name in _listed(listed)]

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
        table, labels = self.table, heading(self.flags.label_column or "")
        for column, name in enumerate(() if self.flags.before_records else table.headings):
            if name in headings.SPLIT and name != labels and column != self.group_column:
                values = table.first_values(column)
                if name == "split" or {*map(split_named, values)} - {None}:
                    return column
        return None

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
        if (split := split_named(text) if text else "") is None:
            self.problems.error(
                "Cells that name no split; write train, val or test, or rename their column",
                f"{ballots.unit} {line}: {text!r}",
            )
        group, named = self.group_of(cells), "" if split is None else str(split)
        return ballots.image(cells[self.image_column], line, group=group, split=named)

    def group_of(self, cells: list[str]) -> str:
        return "" if self.group_column is None else cells[self.group_column]


class LabelFormat(NamedTuple):
    """A file is of this format by ``--label-format``, or by its ``suffix`` and ``recognises``.

    With no suffix it is a table. ``recognises`` is asked of the files that the suffix leaves.
    """

    names: tuple[str, ...]
    read: Callable[[LabelFile], tuple[str, Ballots | Record]]  # also says by which of the names
    recognises: Callable[[LabelFile], bool] = lambda file: True
    suffix: str | None = None
    is_also_table: bool = False


def _listed(text: str) -> list[str]:
    cells = next(csv.reader([" ".join(text.splitlines())], skipinitialspace=True))
    return [one_spelling(name.strip()) for name in cells]


def class_names(listed: str) -> list[str]:
    """The names in ``--classes``. One that holds a comma is in double quotes."""
    names = _listed(listed)
    if len(names) < 2 or not all(names) or len(set(names)) < len(names):
        raise UserError(f"--classes is {listed!r}; give two or more different names, as cat,dog")
    return names
