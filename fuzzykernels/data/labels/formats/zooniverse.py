"""Zooniverse's export of classifications, whose subjects and answers are JSON in its cells."""

from collections.abc import Iterator
from typing import Any

from fuzzykernels.data.labels.ballots import Ballots
from fuzzykernels.data.labels.label_file import LabelFile, LabelFormat
from fuzzykernels.data.labels.table import Table
from fuzzykernels.data.labels.text import parse_json
from fuzzykernels.data.labels.vote_rows import only_label_column, read_votes

_NEEDED = ("annotations", "subject_data", "user_name")


def _read(file: LabelFile) -> tuple[str, Ballots]:
    """Each task and each field of the subjects' metadata becomes a column."""
    table = file.table
    answers, subjects, user = (table.require("the zooniverse format", name) for name in _NEEDED)
    workflow, time = table.column("workflow_id"), table.column("created_at")
    rows = []
    for line, cells in table.rows(file.problems):
        try:
            (metadata,) = parse_json(cells[subjects]).values()
            fields = {key: value for key, value in metadata.items() if isinstance(value, str)}
            tasks = dict(_tasks(parse_json(cells[answers])))
            if not file.flags.before_records:
                tasks = {task: _answered(value) for task, value in tasks.items()}
        except (AttributeError, KeyError, TypeError, ValueError, RecursionError):
            file.problems.error(
                "Classifications that are not of one subject, or whose JSON is damaged; mend them",
                table.place(line),
            )
        else:
            fields |= {
                "user_name": cells[user],
                "submitted_at": "" if time is None else cells[time],
            }
            rows.append((line, fields, "" if workflow is None else cells[workflow], tasks))
    # Every workflow starts at T0, whatever it asks.
    name = "{0}/{1}" if len({each for _, _, each, _ in rows}) > 1 else "{1}"
    questions = {name.format(each, task) for _, _, each, tasks in rows for task in tasks}
    for _, fields, each, tasks in rows:
        fields |= {name.format(each, task): value for task, value in tasks.items()}
    flat = file.as_table(Table.of_dicts(file.path, [row[:2] for row in rows], "line"))
    flat.table.place = table.place
    if not rows:
        return "zooniverse", Ballots(file.problems)
    columns = [at for at, title in enumerate(flat.table.header) if title in questions]
    label = only_label_column(flat, columns)
    return "zooniverse", read_votes(flat, label, flat.table.column("user_name"), is_export=True)


def _answered(value: Any) -> Any:
    """Without what Zooniverse writes for an answer that is missing. A dropdown is its choice."""
    if isinstance(value, list):
        return [each for each in map(_answered, value) if each]
    if isinstance(value, dict) and "select_label" in value:
        return value.get("label") or value.get("value")
    return None if value == "unknown answer label" else value


def _tasks(annotations: list[dict[str, Any]]) -> Iterator[tuple[str, Any]]:
    for each in annotations:
        value = each.get("value")
        if (
            isinstance(value, list)
            and value
            and all(isinstance(v, dict) and "task" in v for v in value)
        ):
            yield from _tasks(value)  # a combo task
        else:
            yield each["task"], value


FORMAT = LabelFormat(("zooniverse",), _read, lambda file: "subjectdata" in file.table.headings)
