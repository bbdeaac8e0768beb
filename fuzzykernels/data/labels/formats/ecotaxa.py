"""EcoTaxa exports, in which each object has one category and a status."""

import zipfile
import zlib
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import PurePosixPath
from typing import NamedTuple

from fuzzykernels.data.labels.ballots import Ballots
from fuzzykernels.data.labels.label_file import FOLDER, TABLE, LabelFile, LabelFormat
from fuzzykernels.data.labels.match import MISSING, match
from fuzzykernels.data.labels.spreadsheets import read_delimited
from fuzzykernels.data.labels.table import Places, Table
from fuzzykernels.data.labels.text import File, check_size
from fuzzykernels.errors import UserError

CATEGORY, STATUS = "object_annotation_category", "object_annotation_status"

_TYPE_MARKS = ("[t]", "[f]")
_BY_LETTER = {"v": "validated", "d": "dubious", "p": "predicted", "x": "discarded"}
_STATUSES = _BY_LETTER | {name: name for name in _BY_LETTER.values()}
_STATUSES |= dict.fromkeys(("", "unclassified"), "unclassified")
_VOTING = ("validated", "dubious")


class _Row(NamedTuple):
    table: int
    line: int
    image: str
    group: str
    object_id: str
    rank: float
    status: str
    category: str
    ancestors: tuple[str, ...]  # the parent first
    person: str


def _read(file: LabelFile) -> tuple[str, Ballots]:
    """An object's vote goes to its image of the lowest rank, so that it counts once."""
    ballots = Ballots(file.problems)
    with _tables(file) as tables:
        rows = [
            row
            for number, (_, table) in enumerate(tables)
            for row in _rows(file.as_table(table), number, ballots)
        ]
    rows = _beside_their_tables(rows, [name for name, _ in tables], file)
    objects: dict[str, tuple[_Row, int]] = {}
    ballots.place = (
        Places(*(f"{name} line" for name, _ in tables)) if tables[0][0] else file.table.place
    )
    for row in rows:
        if (number := ballots.image(row.image, row.line, group=row.group)) is None:
            continue
        first, _ = objects.setdefault(identity := row.object_id or row.image, (row, number))
        if row.status and (row.status, row.category) != (first.status, first.category):
            file.problems.error(
                "Objects with two categories or statuses; keep the rows of one export",
                f"{ballots.place(row.line)}: {identity}",
            )
        if row.rank < first.rank:
            objects[identity] = row, number

    names = _taxa([row for row, _ in objects.values() if row.status in _VOTING])
    for row, number in objects.values():
        label, votes = names.get((row.category, row.ancestors), row.category), row.status in _VOTING
        if votes:
            ballots.count_repeats(row.person)  # Several objects may share an image.
            ballots.vote(number, label, row.line, row.person)
        earlier = ballots.facts[number]
        if not earlier.exported_status or (votes and not earlier.is_dubious):
            ballots.tell(
                number, object_id=row.object_id, exported_status=row.status, exported_label=label
            )
    voted = {number for _, number in objects.values()}
    if further := [name for name, number in ballots.names.items() if number not in voted]:
        ballots.problems.note(
            "Images with no vote, as their object's goes to its lowest img_rank",
            *map(ballots.place_of, further),
        )
    return "ecotaxa", ballots


@contextmanager
def _tables(file: LabelFile) -> Iterator[list[tuple[str, Table]]]:
    """The file's one table, or those in a folder or an archive with their paths in it."""
    path = file.path

    def read(members: dict[str, tuple[File, int]]) -> list[tuple[str, Table]]:
        names = [name for name in sorted(members) if name.lower().endswith(".tsv")]
        names = [name for name in names if not PurePosixPath(name).name.startswith(".")]
        if not names:
            raise UserError(
                f"{path} holds no export of EcoTaxa, Roboflow or Camtrap DP; unpack it if it is "
                "packed, or give --labels one label file"
            )
        check_size(path, sum(members[name][1] for name in names))
        return [(name, read_delimited(members[name][0], file.flags.encoding, [])) for name in names]

    if path.is_dir():
        found = {each.relative_to(path).as_posix(): each for each in path.rglob("*.[tT][sS][vV]")}
        yield read({name: (each, each.stat().st_size) for name, each in found.items()})
    elif file.suffix != ".zip":
        yield [("", file.table)]
    else:
        try:
            with zipfile.ZipFile(path) as archive:
                sizes = {each.filename: each.file_size for each in archive.infolist()}
                yield read({name: (zipfile.Path(archive, name), sizes[name]) for name in sizes})
        except (zipfile.BadZipFile, zlib.error, RuntimeError) as error:
            raise UserError(f"cannot unpack {path} ({error}); download it again") from error


def _rows(file: LabelFile, number: int, ballots: Ballots) -> Iterator[_Row]:
    table, needs = file.table, "the ecotaxa format"
    status = table.require(needs, STATUS)
    category = table.require(needs, file.flags.label_column or CATEGORY)
    if (image := file.given_column("image")) is None:
        image = table.require(needs, "img_file_name", "object_id")
    person = table.column("object_annotation_person_name")
    ballots.columns = {"image": table.titles([image]), "label": table.titles([category])}
    names = "object_id", "img_rank", "object_annotation_hierarchy"
    others = [table.column(name) for name in (*names, "object_annotation_parent_category")]
    taxon_id = table.column("object_annotation_category_id")
    for line, cells in table.rows(file.problems):
        if (state := cells[status].lower()) in _TYPE_MARKS:
            continue
        if state not in _STATUSES:
            file.problems.error(
                "Rows whose status is not validated, dubious, predicted or discarded; mend them",
                f"{table.path.name}, {table.place(line)}: {cells[status]!r}",
            )
        identity, rank, hierarchy, parent = ("" if at is None else cells[at] for at in others)
        ancestors = tuple(hierarchy.split(">")[-2::-1] or filter(None, [parent]))
        if not ancestors and taxon_id is not None and cells[taxon_id]:
            ancestors = (cells[taxon_id],)
        if file.flags.label_column is not None and table.column(CATEGORY) != category:
            ancestors = ()
        place = (
            number,
            Places.number(number, line),
            cells[image],
            file.group_of(cells),
            identity,
            _rank(rank),
        )
        name = "" if person is None else cells[person]
        yield _Row(*place, _STATUSES.get(state, ""), cells[category], ancestors, name)


def _rank(cell: str) -> float:
    try:
        return float(cell.replace(",", "."))
    except ValueError:
        return 0


def _beside_their_tables(rows: list[_Row], tables: list[str], file: LabelFile) -> list[_Row]:
    """An export may keep each sample in a folder, and use the same file names in all."""
    folders = [name.rpartition("/")[0] for name in tables]
    if not any(folders):
        return rows
    paths = [f"{folders[row.table]}/{row.image}" for row in rows]
    found = match(paths, file.data.names, file.folder)[0]
    if (found == MISSING).all():
        return rows
    return [row._replace(image=row.image and path) for row, path in zip(rows, paths, strict=True)]


def _taxa(rows: list[_Row]) -> dict[tuple[str, tuple[str, ...]], str]:
    """Names for taxa that share one: each with its parent, as EcoTaxa shows and imports them."""
    lineages = defaultdict(set)
    for row in rows:
        if row.ancestors and row.category:
            lineages[row.category].add(row.ancestors)
    names: dict[tuple[str, tuple[str, ...]], str] = {}
    for category, found in lineages.items():
        # Another table of the export may give only the parent.
        full = [a for a in found if not any(b != a and b[: len(a)] == a for b in found)]
        if len(full) > 1:
            depth = 1
            while len({each[:depth] for each in full}) < len(full):
                depth += 1
            names |= {(category, each): "<".join([category, *each[:depth]]) for each in found}
    return names


def _recognises(file: LabelFile) -> bool:
    return file.suffix in (".zip", FOLDER) or file.table.column(CATEGORY) is not None


FORMAT = LabelFormat(("ecotaxa",), _read, _recognises, suffixes=(TABLE, ".zip", FOLDER))
