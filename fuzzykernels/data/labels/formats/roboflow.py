"""Roboflow's export for classification: a ``_classes.csv`` in the folder of each split."""

from fuzzykernels.data.labels import headings
from fuzzykernels.data.labels.ballots import Ballots
from fuzzykernels.data.labels.counts import read_counts
from fuzzykernels.data.labels.label_file import FOLDER, TABLE, LabelFile, LabelFormat
from fuzzykernels.data.labels.per_split import files_named, joined
from fuzzykernels.data.labels.text import number

_NAME, _NO_CLASS = "_classes.csv", "unlabeled"


def _recognises(file: LabelFile) -> bool:
    if file.path.is_dir():
        return bool(files_named(file.path, _NAME))
    if file.flags.before_records or file.flags.classes or file.flags.label_column:
        return False
    names = file.table.headings
    is_named = file.path.name == _NAME or _NO_CLASS in names
    if not is_named or "filename" not in names or file.table.column(*headings.LABEL) is not None:
        return False
    classes = _classes(file)
    cells = (cell for at in classes for cell in file.table.first_values(at))
    return len(classes) > 1 and not any(number(cell) > 1 for cell in cells)


def _classes(file: LabelFile) -> list[int]:
    """Unlabeled among them."""
    named = (at for at in file.other_columns() if file.table.header[at])
    return sorted(filter(file.holds_numbers, named), key=file.table.header.__getitem__)


def _read(file: LabelFile) -> tuple[str, Ballots]:
    """Each 1 is a vote, so an image of two classes is fuzzy."""
    flat = joined(file, lambda each: each.table, "filename", _NAME)
    ballots = Ballots(file.problems, flat.table.place)
    columns = [at for at in _classes(flat) if flat.table.headings[at] != _NO_CLASS]
    flat.note_unread(*columns)
    read_counts(flat, flat.class_columns() or columns, ballots)
    return "roboflow", ballots


FORMAT = LabelFormat(("roboflow",), _read, _recognises, suffixes=(TABLE, FOLDER))
