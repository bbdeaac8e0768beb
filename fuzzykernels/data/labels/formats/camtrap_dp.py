"""A Camera Trap Data Package: ``observations.csv``, joined to ``media.csv`` beside it."""

from collections import Counter
from dataclasses import replace
from pathlib import Path

from fuzzykernels.data.labels.ballots import Ballots
from fuzzykernels.data.labels.label_file import FOLDER, TABLE, LabelFile, LabelFormat
from fuzzykernels.data.labels.match import MISSING, match
from fuzzykernels.data.labels.table import Table
from fuzzykernels.errors import UserError

_OBSERVATIONS, _MEDIA, _NEEDS = "observations.csv", "media.csv", "Camtrap DP"
_MISSING = ("", "NA", "NaN", "nan")  # as its schemas define them
_CLASSES = ("blank", "human", "vehicle")  # types of observation that need no scientific name


def _recognises(file: LabelFile) -> bool:
    if file.path.is_dir() or file.suffix == ".json":
        is_package = file.path.is_dir() or file.path.name == "datapackage.json"
        return is_package and _beside(file, _OBSERVATIONS).is_file()
    if file.flags.image_column is not None or file.flags.before_records:
        return False
    return {"observationid", "mediaid", "observationtype"} <= set(file.table.headings)


def _beside(file: LabelFile, name: str) -> Path:
    return (file.path if file.path.is_dir() else file.path.parent) / name


def _read(file: LabelFile) -> tuple[str, Ballots]:
    """A person's observations of one species are one vote. Their ``count`` is of animals."""
    if file.path.is_dir() or file.suffix == ".json":
        file = replace(file, path=_beside(file, _OBSERVATIONS))
    if not (listing := _beside(file, _MEDIA)).is_file():
        raise UserError(f"{file.path} is Camtrap DP, whose images are listed in {listing}; add it")
    table, paths = file.table, _paths(file, replace(file, path=listing).table)
    media = table.require(_NEEDS, "mediaID")
    label = table.require(_NEEDS, file.flags.label_column or "scientificName")
    names = "observationType", "observationLevel", "classificationMethod", "classifiedBy"
    columns, ballots, seen = [table.column(name) for name in names], Ballots(file.problems), set()
    ballots.columns = {"image": _MEDIA, "label": table.titles([label])}
    for line, cells in table.rows(file.problems):
        cells = ["" if cell in _MISSING else cell for cell in cells]
        kind, level, method, person = ("" if at is None else cells[at] for at in columns)
        if level.lower() == "event" or not cells[media]:
            file.problems.note("Observations of whole events, which name no image", f"line {line}")
        elif (path := paths.get(cells[media])) is None:
            file.problems.error(
                f"Observations whose mediaID is not in {_MEDIA}; mend them", f"line {line}"
            )
        elif (image := ballots.image(path, line, group=file.group_of(cells))) is not None:
            name = cells[label] or (kind.lower() if kind.lower() in _CLASSES else "")
            if method.lower() == "machine":
                file.problems.note("A machine's observations, which are no votes", f"line {line}")
            elif (image, person, name) not in seen:
                seen.add((image, person, name))
                ballots.count_repeats(person)  # A second species is no correction of the first.
                ballots.vote(image, name, line, person)
    if not ballots.names:
        raise UserError(
            f"{file.path} has no observation of a single image, and an event's species need not "
            f"be in each of its images; export {_NEEDS} with media-based observations"
        )
    return "camtrap-dp", ballots


def _paths(file: LabelFile, media: Table) -> dict[str, str]:
    """By mediaID. A filePath is often an address, and its copy is named after another field."""
    key, path = media.require(_NEEDS, "mediaID"), media.require(_NEEDS, "filePath")
    name, place = media.column("fileName") or key, media.column("deploymentID") or key
    rows = [cells for _, cells in media.rows(file.problems)]
    paths, left = {cells[key]: cells[path] for cells in rows}, list(range(len(rows)))
    for parts in ([path], [place, name], [name], [key]):
        names = ["/".join(cells[at] for at in parts) for cells in rows]
        uses = Counter(names)  # Every camera numbers its files from 1.
        tried = [at for at in left if parts == [path] or uses[names[at]] == 1]
        found = match([names[at] for at in tried], file.data.names, file.folder)[0]
        fitting = {at for at, row in zip(tried, found, strict=True) if row != MISSING}
        paths |= {rows[at][key]: names[at] for at in fitting}
        left = [at for at in left if at not in fitting]
    return paths


FORMAT = LabelFormat(("camtrap-dp",), _read, _recognises, suffixes=(TABLE, ".json", FOLDER))
