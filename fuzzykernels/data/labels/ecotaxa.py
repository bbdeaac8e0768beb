"""EcoTaxa exports, in which each object has one category and a status."""

from fuzzykernels.data.labels.ballots import Ballots
from fuzzykernels.data.labels.table import Table
from fuzzykernels.data.problems import Problems

CATEGORY = "object_annotation_category"

_TYPE_MARKS = ("[t]", "[f]")
_STATUSES = ("validated", "dubious", "predicted", "discarded", "unclassified", "")


def read(table: Table, group: int | None, ballots: Ballots) -> None:
    """An object's vote goes to its image of the lowest rank, so that it counts once."""
    category = table.require("ecotaxa", CATEGORY)
    status = table.require("ecotaxa", "object_annotation_status")
    image = table.require("ecotaxa", "img_file_name", "object_id")
    identity = table.require("ecotaxa", "object_id", "img_file_name")
    rank = table.column("img_rank")

    objects: dict[str, tuple[float, int, int, str, str]] = {}
    for line, cells in table.rows(ballots.problems):
        if cells[status].lower() in _TYPE_MARKS:
            continue
        number = ballots.image(cells[image], line, "" if group is None else cells[group])
        if number is None:
            continue
        if (state := cells[status].lower()) not in _STATUSES:
            ballots.problems.error(
                "Rows whose status is not validated, dubious or predicted; mend them",
                f"line {line}: {cells[status]!r}",
            )
        row = (_rank("" if rank is None else cells[rank]), line, number, state, cells[category])
        key = cells[identity] or cells[image]
        objects[key] = min(row, objects.get(key, row))

    for _, line, number, state, label in objects.values():
        if state in ("validated", "dubious"):
            ballots.vote(number, label, line)
        if state == "dubious":
            ballots.doubted.add(number)
    firsts = {number for _, _, number, _, _ in objects.values()}
    if further := [name for name, number in ballots.names.items() if number not in firsts]:
        ballots.problems.note(
            "Images with no vote, as their object's goes to its lowest img_rank",
            *map(ballots.place, further),
        )


def first_images(table: Table, problems: Problems) -> dict[str, str]:
    """Each object's image of the lowest rank, by the object's id."""
    identity = table.require("ecotaxa", "object_id")
    image, rank = table.require("ecotaxa", "img_file_name", "object_id"), table.column("img_rank")
    firsts: dict[str, tuple[float, int, str]] = {}
    for line, cells in table.rows(problems):
        if cells[identity] and cells[identity].lower() not in _TYPE_MARKS:
            row = (_rank("" if rank is None else cells[rank]), line, cells[image])
            firsts[cells[identity]] = min(row, firsts.get(cells[identity], row))
    return {key: name for key, (_, _, name) in firsts.items()}


def _rank(cell: str) -> float:
    try:
        return float(cell.replace(",", "."))
    except ValueError:
        return 0
