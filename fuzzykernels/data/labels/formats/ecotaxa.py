"""EcoTaxa exports, in which each object has one category and a status."""

from typing import Generic, TypeVar

from fuzzykernels.data.labels.ballots import Ballots
from fuzzykernels.data.labels.label_file import LabelFile, LabelFormat
from fuzzykernels.data.labels.table import Table
from fuzzykernels.data.problems import Problems

CATEGORY = "object_annotation_category"

_TYPE_MARKS = ("[t]", "[f]")
_STATUSES = ("validated", "dubious", "predicted", "discarded", "unclassified", "")

_Value = TypeVar("_Value")


class _LowestRanks(Generic[_Value]):
    """Keeps a value for each object: that of its first row with the lowest ``img_rank``."""

    def __init__(self, table: Table) -> None:
        self.kept: dict[str, _Value] = {}
        self._ranks: dict[str, float] = {}
        self._column = table.column("img_rank")

    def offer(self, identity: str, cells: list[str], value: _Value) -> None:
        try:
            rank = 0 if self._column is None else float(cells[self._column].replace(",", "."))
        except ValueError:
            rank = 0
        if identity not in self._ranks or rank < self._ranks[identity]:
            self._ranks[identity], self.kept[identity] = rank, value


def _read(file: LabelFile) -> tuple[str, Ballots]:
    """An object's vote goes to its image of the lowest rank, so that it counts once."""
    table, ballots = file.table, file.new_ballots()
    category = table.require("ecotaxa", CATEGORY)
    status = table.require("ecotaxa", "object_annotation_status")
    image = table.require("ecotaxa", "img_file_name", "object_id")
    identity = table.require("ecotaxa", "object_id", "img_file_name")

    objects = _LowestRanks[tuple[int, int, str, str]](table)
    for line, cells in table.rows(ballots.problems):
        if cells[status].lower() in _TYPE_MARKS:
            continue
        number = ballots.image(cells[image], line, file.group_of(cells))
        if number is None:
            continue
        if (state := cells[status].lower()) not in _STATUSES:
            ballots.problems.error(
                "Rows whose status is not validated, dubious or predicted; mend them",
                f"line {line}: {cells[status]!r}",
            )
        objects.offer(
            cells[identity] or cells[image], cells, (line, number, state, cells[category])
        )

    for line, number, state, label in objects.kept.values():
        if state in ("validated", "dubious"):
            ballots.vote(number, label, line)
        if state == "dubious":
            ballots.doubted.add(number)
    firsts = {number for _, number, _, _ in objects.kept.values()}
    if further := [name for name, number in ballots.names.items() if number not in firsts]:
        ballots.problems.note(
            "Images with no vote, as their object's goes to its lowest img_rank",
            *map(ballots.place, further),
        )
    return "ecotaxa", ballots


def first_images(table: Table, problems: Problems) -> dict[str, str]:
    """Each object's image of the lowest rank, by the object's id."""
    identity = table.require("ecotaxa", "object_id")
    image = table.require("ecotaxa", "img_file_name", "object_id")
    objects = _LowestRanks[str](table)
    for _, cells in table.rows(problems):
        if cells[identity] and cells[identity].lower() not in _TYPE_MARKS:
            objects.offer(cells[identity], cells, cells[image])
    return objects.kept


FORMAT = LabelFormat(("ecotaxa",), _read, lambda file: file.table.column(CATEGORY) is not None)
