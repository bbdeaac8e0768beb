"""Tables with one vote a row: ``long`` with a column of annotators, and ``plain`` without."""

from fuzzykernels.data.labels.ballots import Ballots
from fuzzykernels.data.labels.label_file import LabelFile, LabelFormat
from fuzzykernels.data.labels.table import ANNOTATOR_COLUMNS, LABEL_COLUMNS


def _columns(file: LabelFile) -> tuple[int | None, int | None]:
    """The columns of the label and of the annotator."""
    table, kind, others = file.table, file.format, file.other_columns()
    label = table.column(*LABEL_COLUMNS)
    annotator = None if kind == "plain" else table.column(*ANNOTATOR_COLUMNS)
    if label is None:
        # One column left can only be the label, but "user" beside "expert" may be two annotators.
        beside_annotator = kind == "long" or table.column("annotator", "rater") is not None
        rest = [c for c in others if table.header[c] and not (beside_annotator and c == annotator)]
        if len(rest) == 1:
            label, annotator = rest[0], annotator if beside_annotator else None
        elif kind is not None or beside_annotator:
            label = table.require(kind or "long", *LABEL_COLUMNS)
    return label, table.require(kind, *ANNOTATOR_COLUMNS) if kind == "long" else annotator


def _read(file: LabelFile) -> tuple[str, Ballots]:
    ballots, (label, annotator) = file.new_ballots(), _columns(file)
    assert label is not None
    file.note_unread(label, annotator)
    for line, cells in file.table.rows(file.problems):
        number = ballots.image(cells[file.image_column], line, file.group_of(cells))
        if number is not None:
            ballots.vote(number, cells[label], line, "" if annotator is None else cells[annotator])
    return "plain" if annotator is None else "long", ballots


FORMAT = LabelFormat(
    ("plain", "long"), _read, lambda file: file.classes is None and _columns(file)[0] is not None
)
