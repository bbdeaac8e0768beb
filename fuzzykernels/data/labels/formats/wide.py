"""Tables with one row an image, and a column for each class or for each annotator."""

from collections import Counter
from functools import partial

from fuzzykernels.data.labels import times
from fuzzykernels.data.labels.ballots import Ballots
from fuzzykernels.data.labels.counts import read_counts
from fuzzykernels.data.labels.label_file import LabelFile, LabelFormat
from fuzzykernels.data.labels.wide_columns import WideColumns


def _read(file: LabelFile) -> tuple[str, Ballots]:
    ballots, kind = Ballots(file.problems, file.table.place), file.flags.label_format
    if (label := file.flags.label_column) is not None and kind != "wide-counts":
        columns = file.listed_label_columns() or [file.table.require("--label-column", label)]
        kind = "wide-annotators"
    elif kind != "wide-annotators" and (columns := file.class_columns()):
        kind = "wide-counts"
    else:
        kind, columns = WideColumns(file).choose(kind)
        file.note_unread(*columns)
    (read_counts if kind == "wide-counts" else _read_annotators)(file, columns, ballots)
    return kind, ballots


def _read_annotators(file: LabelFile, columns: list[int], ballots: Ballots) -> None:
    """``columns`` are the annotators. An empty cell is no vote."""
    table = file.table
    ballots.columns = {"image": table.titles([file.image_column]), "label": table.titles(columns)}
    if not file.flags.before_records:
        ballots.newest = partial(times.newest, file, [*columns])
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
