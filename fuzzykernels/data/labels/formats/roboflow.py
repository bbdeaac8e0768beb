"""Roboflow's export for classification: a ``_classes.csv`` in the folder of each split."""

from fuzzykernels.data.labels.ballots import Ballots
from fuzzykernels.data.labels.counts import read_counts
from fuzzykernels.data.labels.label_file import FOLDER, TABLE, LabelFile, LabelFormat

_NAME, _NO_CLASS = "_classes.csv", "unlabeled"


def _recognises(file: LabelFile) -> bool:
    if file.path.is_dir():
        return bool(file.inside(_NAME))
    if file.flags.before_records or file.flags.classes or file.flags.label_column:
        return False
    names = file.table.headings
    if names[0] != "filename" or not (file.path.name == _NAME or _NO_CLASS in names):
        return False
    return all(file.table.first_values(at) <= {"0", "1"} for at in range(1, len(names)))


def _read(file: LabelFile) -> tuple[str, Ballots]:
    """Each 1 is a vote, so an image of two classes is fuzzy."""
    flat = file.joined(lambda each: each.table, "filename", _NAME)
    table, ballots = flat.table, Ballots(file.problems, flat.table.place)
    columns = [table.require("--classes", name) for name in file.listed("classes")] or [
        at for at in flat.other_columns() if table.headings[at] not in ("", _NO_CLASS)
    ]
    read_counts(
        flat,
        columns if file.flags.classes else sorted(columns, key=table.header.__getitem__),
        ballots,
    )
    return "roboflow", ballots


FORMAT = LabelFormat(("roboflow",), _read, _recognises, suffixes=(TABLE, FOLDER))
