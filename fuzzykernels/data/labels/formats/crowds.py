"""The batch results of Amazon Mechanical Turk, and the assignments of Toloka."""

from typing import NamedTuple

from fuzzykernels.data.labels import headings
from fuzzykernels.data.labels.ballots import Ballots
from fuzzykernels.data.labels.label_file import LabelFile, LabelFormat
from fuzzykernels.data.labels.vote_rows import only_label_column, read_votes


class _Platform(NamedTuple):
    mark: str  # the start of a heading that only its files have
    answer: str  # the start of the headings of answers
    worker: str


_PLATFORMS = {
    "mturk": _Platform("assignmentstatus", "answer", "WorkerId"),
    "toloka": _Platform("output:", "output:", "ASSIGNMENT:worker_id"),
}


def _platform(file: LabelFile) -> str | None:
    for name, platform in _PLATFORMS.items():
        if any(each.startswith(platform.mark) for each in file.table.headings):
            return name
    return None


def _read(file: LabelFile) -> tuple[str, Ballots]:
    kind = file.flags.label_format or _platform(file)
    assert kind is not None
    table, platform = file.table, _PLATFORMS[kind]
    answers = [at for at, name in enumerate(table.headings) if name.startswith(platform.answer)]
    renamed = [at for at, name in enumerate(table.headings) if name in headings.LABEL]
    label = only_label_column(file, renamed or answers)
    worker = table.column(platform.worker, *headings.ANNOTATOR)
    return kind, read_votes(file, label, worker, is_export=True)


FORMAT = LabelFormat(tuple(_PLATFORMS), _read, lambda file: _platform(file) is not None)
