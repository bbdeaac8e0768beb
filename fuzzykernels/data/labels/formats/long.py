"""Tables with one vote a row: ``long`` with a column of annotators, and ``plain`` without."""

from fuzzykernels.data.labels import headings
from fuzzykernels.data.labels.ballots import Ballots
from fuzzykernels.data.labels.label_file import LabelFile, LabelFormat
from fuzzykernels.data.labels.vote_rows import read_votes

_FLAGS = {"true", "false", "yes", "no"}


def _annotator(file: LabelFile, label: int | None) -> int | None:
    table, kind = file.table, file.flags.label_format
    if (given := file.given_column("annotator")) is not None or kind == "plain":
        return given
    if kind == "long":
        return table.require("the long format", *headings.ANNOTATOR)
    # With no label column, "user" beside "expert" may be two annotators.
    column = table.column(*(("annotator", "rater") if label is None else headings.ANNOTATOR))
    if column is None and label is not None and not file.flags.before_records:
        column = table.column("labeled_by", "labelled_by", "annotated_by", "classified_by")
    if column is None or column in (label, file.image_column):
        return None
    people = table.first_values(column)
    words = {cell for cell in people if not cell.isdigit()}
    if words and (
        {word.lower() for word in words} <= _FLAGS
        or (label is not None and words == people and words <= table.first_values(label))
    ):
        raise table.question(
            f"{table.titles([column])} is named like a column of people, but holds {min(words)!r}",
            "--label-format plain to leave it out, --label-format long if those are people, or "
            "--label-column A,B if each column is an annotator's labels",
        )
    return column


def _named_label(file: LabelFile) -> int | None:
    table = file.table
    if file.flags.label_column is not None:
        return file.given_column("label")
    if (label := table.column(*headings.LABEL)) is None or file.flags.label_format is not None:
        return label
    rivals = [
        column
        for column in file.other_columns(label)
        if headings.NUMBERED_ANNOTATOR.fullmatch(name := table.headings[column])
        or (name in headings.LABEL and table.headings[label] != "label")
    ]
    # A class's number beside its name says the same.
    if rivals := [column for column in rivals if not table.says_the_same(label, column)]:
        raise table.question(
            f"any of {table.titles([label, *rivals])} may hold the labels",
            "--label-column NAME, or --label-column A,B if each column is an annotator's labels",
        )
    return label


def _describes(file: LabelFile, column: int) -> bool:
    name = file.table.headings[column]
    is_named = headings.NO_VOTES.fullmatch(name) or headings.COUNT.fullmatch(name)
    return bool(is_named) or column == file.given_column("count")


def _columns(file: LabelFile) -> tuple[int | None, int | None]:
    """The columns of the label and of the annotator."""
    label = _named_label(file)
    annotator = _annotator(file, label)
    if label is None:
        rest = [column for column in file.other_columns(annotator) if file.table.header[column]]
        words = [at for at in rest if not _describes(file, at)]
        if len(words) == 1 and not (file.holds_numbers(words[0]) or file.flags.before_records):
            rest = words
        if len(rest) == 1:
            return rest[0], annotator
        if file.flags.label_format is not None or annotator is not None:
            raise file.table.question("no column is named 'label'", "--label-column NAME")
    return label, annotator


def _recognises(file: LabelFile) -> bool:
    if file.class_columns() or file.listed_label_columns():
        return False
    return _columns(file)[0] is not None


def _read(file: LabelFile) -> tuple[str, Ballots]:
    label, annotator = _columns(file)
    assert label is not None
    return "plain" if annotator is None else "long", read_votes(file, label, annotator)


FORMAT = LabelFormat(("plain", "long"), _read, _recognises)
