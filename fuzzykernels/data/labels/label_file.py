"""What a label format is, and what its reader is given."""

import csv
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from fuzzykernels.data.image_set import ImageSet
from fuzzykernels.data.labels.ballots import Ballots, Tally
from fuzzykernels.data.labels.match import MISSING, match
from fuzzykernels.data.labels.table import IMAGE_COLUMNS, Table
from fuzzykernels.data.labels.text import one_spelling
from fuzzykernels.data.problems import Problems
from fuzzykernels.errors import UserError

_SAMPLE_ROWS = 200


@dataclass
class LabelFile:
    """A label file with its flags and its images. The properties are for tables."""

    path: Path
    format: str | None
    encoding: str
    classes: str | None
    groups: str | None
    data: ImageSet
    folder: Path | None  # of the images, if they are files
    problems: Problems

    @cached_property
    def table(self) -> Table:
        return Table(self.path, self.encoding)

    @cached_property
    def group_column(self) -> int | None:
        return None if self.groups is None else self.table.column(self.groups)

    @cached_property
    def image_column(self) -> int:
        """The column that names the most images, of several such as ``id`` and ``file``."""
        columns = [each for each in map(self.table.column, IMAGE_COLUMNS) if each is not None]
        if len(columns) == 1:
            return columns[0]
        sample = [cells for _, cells in islice(self.table.rows(Problems()), _SAMPLE_ROWS)]

        def matches(column: int) -> int:
            names = [cells[column] for cells in sample]
            return int((match(names, self.data.names, self.folder)[0] != MISSING).sum())

        return max(columns, key=matches)

    def other_columns(self, *taken: int | None) -> list[int]:
        """The columns besides the image's, the group's and these."""
        taken = (*taken, self.image_column, self.group_column)
        return [column for column in range(len(self.table.header)) if column not in taken]

    def note_unread(self, *read: int | None) -> None:
        """Tell the user which other columns are left out."""
        if named := [column for column in self.other_columns(*read) if self.table.header[column]]:
            self.problems.note(f"Not reading the label file's columns {self.table.titles(named)}")

    def new_ballots(self) -> Ballots:
        """Room for a table's votes, and for its groups if it has that column."""
        ballots = Ballots(self.problems)
        if self.group_column is not None:
            ballots.groups = {}
        return ballots

    def group_of(self, cells: list[str]) -> str:
        return "" if self.group_column is None else cells[self.group_column]


class LabelFormat(NamedTuple):
    """A file is of this format by ``--label-format``, by its ``suffix``, or by ``recognises``."""

    names: tuple[str, ...]
    read: Callable[[LabelFile], tuple[str, Ballots | Tally]]  # also says by which of the names
    recognises: Callable[[LabelFile], bool] = lambda file: False
    suffix: str | None = None


def class_names(listed: str) -> list[str]:
    """The names in ``--classes``. One that holds a comma is in double quotes."""
    cells = next(csv.reader([" ".join(listed.splitlines())], skipinitialspace=True))
    names = [one_spelling(name.strip()) for name in cells]
    if len(names) < 2 or not all(names) or len(set(names)) < len(names):
        raise UserError(f"--classes is {listed!r}; give two or more different names, as cat,dog")
    return names
