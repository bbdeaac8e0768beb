"""An object for each row, on a line each as in ``metadata.jsonl``, or in one JSON list."""

from dataclasses import replace
from typing import Any

from fuzzykernels.data.labels.ballots import Ballots
from fuzzykernels.data.labels.formats import long, wide
from fuzzykernels.data.labels.label_file import FOLDER, LabelFile, LabelFormat
from fuzzykernels.data.labels.per_split import files_named, joined
from fuzzykernels.data.labels.table import Table
from fuzzykernels.data.labels.text import open_lines, parse_json
from fuzzykernels.data.record import Record
from fuzzykernels.errors import UserError

_IN_EACH_SPLIT = "metadata.jsonl"  # as Hugging Face's image folders have it


def _recognises(file: LabelFile) -> bool:
    if file.path.is_dir():
        return bool(files_named(file.path, _IN_EACH_SPLIT))
    if file.suffix != ".json":
        return True
    first = file.json[0] if isinstance(file.json, list) and file.json else None
    return isinstance(first, dict) and "annotations" not in first


def _read(file: LabelFile) -> tuple[str, Ballots | Record]:
    """The keys are columns, as those of any table."""
    flat = joined(file, _table, "file_name", _IN_EACH_SPLIT)
    flat = replace(flat, flags=file.flags._replace(label_format=None)).as_table(flat.table)
    kind, ballots = (long if long.FORMAT.recognises(flat) else wide).FORMAT.read(flat)
    assert isinstance(ballots, Ballots)
    for label in (each for each in ballots.labels if each.startswith(('["', '{"', "[["))):
        problem = "Labels that are not one class; mend them, or name another --label-column"
        file.problems.error(problem, label)
    return f"json-lines ({kind})", ballots


def _table(file: LabelFile) -> Table:
    with open_lines(file.path, file.flags.encoding) as lines:
        texts = [(line, text) for line, text in enumerate(lines, 1) if text.strip()]
    if texts and texts[0][1].lstrip().startswith("["):
        rows, unit = list(enumerate(file.json, 1)), "object"
    else:
        rows, unit = [(line, _parsed(file, line, text)) for line, text in texts], "line"
    if odd := next((at for at, row in rows if not isinstance(row, dict)), None if rows else 1):
        raise UserError(
            f'{file.path}, {unit} {odd}: expected an object, as {{"file_name": "a.png", '
            '"label": "cat"}'
        )
    flat = [(at, {key: _lone(value) for key, value in row.items()}) for at, row in rows]
    return Table.of_dicts(file.path, flat, unit)


def _parsed(file: LabelFile, line: int, text: str) -> Any:
    try:
        return parse_json(text)
    except ValueError as error:
        raise UserError(f"{file.path}, line {line}: this is not valid JSON ({error})") from error


def _lone(value: Any) -> Any:
    """A list of one label is that label."""
    return next(iter(value), None) if isinstance(value, list) and len(value) < 2 else value


FORMAT = LabelFormat(
    ("json-lines",), _read, _recognises, suffixes=(".jsonl", ".ndjson", ".json", FOLDER)
)
