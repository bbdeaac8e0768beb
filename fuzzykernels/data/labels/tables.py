"""Label files that are tables: tell the formats apart, and read those with one vote a row."""

import csv
from collections.abc import Callable, Sequence
from itertools import islice

from fuzzykernels.data.labels import ecotaxa, wide
from fuzzykernels.data.labels.ballots import Ballots
from fuzzykernels.data.labels.table import ANNOTATOR_COLUMNS, IMAGE_COLUMNS, LABEL_COLUMNS, Table
from fuzzykernels.data.labels.text import one_spelling
from fuzzykernels.data.labels.wide_columns import WideColumns
from fuzzykernels.data.options import DataOptions
from fuzzykernels.data.problems import Problems
from fuzzykernels.errors import UserError

_SAMPLE_ROWS = 200


def read_table(
    table: Table,
    options: DataOptions,
    count_images: Callable[[Sequence[str]], int],
    problems: Problems,
) -> tuple[str, Ballots]:
    """The format and the votes. ``count_images`` says how many of some names are images."""
    ballots = Ballots(problems)
    group = None if options.groups is None else table.column(options.groups)
    if group is not None:
        ballots.groups = {}
    kind = options.label_format
    if kind == "ecotaxa" or (kind is None and table.column(ecotaxa.CATEGORY) is not None):
        ecotaxa.read(table, group, ballots)
        return "ecotaxa", ballots

    image = _image_column(table, count_images)
    others = [column for column in range(len(table.header)) if column not in (image, group)]
    if options.classes is not None and kind in (None, "wide-counts"):
        names = class_names(options.classes)
        columns = [_class_column(table, name) for name in names]
        wide.read_counts(table, image, columns, group, ballots)
        return "wide-counts", ballots

    label = table.column(*LABEL_COLUMNS) if kind in (None, "plain", "long") else None
    annotator = table.column(*ANNOTATOR_COLUMNS) if kind in (None, "long") else None
    if kind in (None, "plain", "long") and label is None:
        # One column left can only be the label, but "user" beside "expert" may be two annotators.
        beside_annotator = kind == "long" or table.column("annotator", "rater") is not None
        rest = [c for c in others if table.header[c] and not (beside_annotator and c == annotator)]
        if len(rest) == 1:
            label, annotator = rest[0], annotator if beside_annotator else None
        elif kind is not None or beside_annotator:
            label = table.require(kind or "long", *LABEL_COLUMNS)
    if label is None:
        kind, columns = WideColumns(table, others).choose(kind)
        _note_unread(table, [column for column in others if column not in columns], problems)
        read = wide.read_counts if kind == "wide-counts" else wide.read_annotators
        read(table, image, columns, group, ballots)
        return kind, ballots

    if kind == "long":
        annotator = table.require(kind, *ANNOTATOR_COLUMNS)
    _note_unread(table, [c for c in others if c not in (label, annotator)], problems)
    for line, cells in table.rows(problems):
        number = ballots.image(cells[image], line, "" if group is None else cells[group])
        if number is not None:
            ballots.vote(number, cells[label], line, "" if annotator is None else cells[annotator])
    return "plain" if annotator is None else "long", ballots


def class_names(listed: str) -> list[str]:
    """The names in ``--classes``. One that holds a comma is in double quotes."""
    cells = next(csv.reader([" ".join(listed.splitlines())], skipinitialspace=True))
    names = [one_spelling(name.strip()) for name in cells]
    if len(names) < 2 or not all(names) or len(set(names)) < len(names):
        raise UserError(f"--classes is {listed!r}; give two or more different names, as cat,dog")
    return names


def _note_unread(table: Table, columns: list[int], problems: Problems) -> None:
    if named := [column for column in columns if table.header[column]]:
        problems.note(f"Not reading the label file's columns {table.titles(named)}")


def _class_column(table: Table, name: str) -> int:
    if table.header.count(name) == 1:
        return table.header.index(name)
    return table.require("wide-counts", name)


def _image_column(table: Table, count_images: Callable[[Sequence[str]], int]) -> int:
    """Of several, such as ``image_id`` and ``file``, the one that names the most images."""
    columns = [column for name in IMAGE_COLUMNS if (column := table.column(name)) is not None]
    if len(columns) == 1:
        return columns[0]
    sample = [cells for _, cells in islice(table.rows(Problems()), _SAMPLE_ROWS)]
    return max(columns, key=lambda column: count_images([cells[column] for cells in sample]))
