"""Exports that keep a label file of one name in the folder of each split."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from fuzzykernels.data.labels.label_file import FOLDER, LabelFile
from fuzzykernels.data.labels.match import MISSING, match
from fuzzykernels.data.labels.table import Places, Table
from fuzzykernels.data.labels.text import check_size
from fuzzykernels.errors import UserError


def files_named(folder: Path, name: str) -> list[Path]:
    """In ``folder``, and up to two levels below it."""
    return sorted(path for above in ("", "*/", "*/*/") for path in folder.glob(above + name))


def joined(
    file: LabelFile, table_of: Callable[[LabelFile], Table], image: str, name: str
) -> LabelFile:
    """``file``, or those of that ``name`` in it if it is a folder, as one table.

    The column ``image`` gives paths from each file's own folder, if the images are there.
    """
    if not (paths := files_named(file.path, name) if file.suffix == FOLDER else [file.path]):
        raise UserError(f"{file.path} holds no {name}; give --labels one label file")
    check_size(file.path, sum(path.stat().st_size for path in paths))
    parts = [
        _from_its_folder(file, path, table_of(replace(file, path=path)), image) for path in paths
    ]
    flat = file.as_table(Table.joined(file.path, parts, file.problems))
    if file.flags.image_column is None and (column := flat.table.column(image)) is not None:
        flat.image_column = column
    return flat


def _from_its_folder(file: LabelFile, path: Path, table: Table, image: str) -> Table:
    above, rows = path.parent.name, list(table.rows(file.problems))
    if (column := table.column(image)) is not None:
        names = [cells[column] and f"{above}/{cells[column]}" for _, cells in rows]
        if (match(names, file.data.names, file.folder)[0] != MISSING).any():
            for (_, cells), name in zip(rows, names, strict=True):
                cells[column] = name
    unit = f"{above}/{path.name}, " * (file.suffix == FOLDER) + table.place.units[0]
    return Table(path, table.header, lambda: iter(rows), Places(unit))
