"""Tables with one row an image, and a column for each class or for each annotator."""

from collections import Counter

from fuzzykernels.data.labels import wide_columns
from fuzzykernels.data.labels.ballots import Ballots
from fuzzykernels.data.labels.label_file import LabelFile, LabelFormat, class_names
from fuzzykernels.errors import UserError

_MAX_COUNT = 2**24  # float32 counts exactly up to here


def _read(file: LabelFile) -> tuple[str, Ballots]:
    table, ballots, kind = (
        file.table,
        Ballots(file.problems, file.table.unit),
        file.flags.label_format,
    )
    if file.flags.label_column is not None and kind != "wide-counts":
        given = file.listed_label_columns() or [
            table.require("--label-column", file.flags.label_column)
        ]
        kind, columns = "wide-annotators", given
    elif file.flags.classes is not None and kind != "wide-annotators":
        names = class_names(file.flags.classes)
        kind, columns = "wide-counts", [table.require("--classes", name) for name in names]
    else:
        survey = wide_columns.WideColumns(table, file.image_column, file.other_columns())
        kind, columns = survey.choose(kind)
        file.note_unread(*columns)
    role = "counts" if kind == "wide-counts" else "label"
    ballots.columns = {"image": table.titles([file.image_column]), role: table.titles(columns)}
    (_read_counts if kind == "wide-counts" else _read_annotators)(file, columns, ballots)
    return kind, ballots


def _read_counts(file: LabelFile, columns: list[int], ballots: Ballots) -> None:
    """``columns`` are the classes. An empty cell is 0."""
    table, image = file.table, file.image_column
    classes = ballots.declared = [table.header[column] for column in columns]
    if twice := [name for name, count in Counter(classes).items() if count > 1]:
        raise UserError(f"{table.path} has two columns named {twice[0]!r}; rename one")
    for line, cells in table.rows(ballots.problems):
        seen = cells[image] in ballots.names
        number = file.image_of(ballots, cells, line)
        if number is None:
            continue
        if seen:
            ballots.problems.note("Adding up repeated rows", f"line {line}: {cells[image]}")
        counts = [wide_columns.number(cells[column] or "0") for column in columns]
        shares = abs(sum(counts) - 1) < 0.05
        for name, column, count in zip(classes, columns, counts, strict=True):
            if not (0 <= count <= _MAX_COUNT and (shares or count.is_integer())):
                ballots.problems.error(
                    "Cells that are no count of votes; mend them, or pick the class columns "
                    "with --classes",
                    f"line {line}: {cells[column]!r} under {name}",
                )
            elif count:
                ballots.vote(number, name, line, weight=count)


def _read_annotators(file: LabelFile, columns: list[int], ballots: Ballots) -> None:
    """``columns`` are the annotators. An empty cell is no vote."""
    table = file.table
    titles = Counter(table.header[column] for column in columns)
    annotators = {
        column: title if titles[title] == 1 and title else f"{title} (column {column + 1})".strip()
        for column, title in ((column, table.header[column]) for column in columns)
    }
    for line, cells in table.rows(ballots.problems):
        number = file.image_of(ballots, cells, line)
        if number is not None:
            for column, annotator in annotators.items():
                ballots.vote(number, cells[column], line, annotator)


FORMAT = LabelFormat(("wide-counts", "wide-annotators"), _read)
