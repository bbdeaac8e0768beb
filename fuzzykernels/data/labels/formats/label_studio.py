"""Label Studio's exports: CSV and TSV, JSON, and JSON-MIN."""

from collections import defaultdict
from collections.abc import Iterator
from typing import Any

from fuzzykernels.data.labels import headings
from fuzzykernels.data.labels.ballots import Ballots
from fuzzykernels.data.labels.label_file import TABLE, LabelFile, LabelFormat
from fuzzykernels.data.labels.table import Table
from fuzzykernels.data.labels.vote_rows import only_label_column, read_votes
from fuzzykernels.errors import UserError

_OWN = "id annotationid annotator createdat updatedat leadtime agreement wascancelled history"


def _recognises(file: LabelFile) -> bool:
    if file.suffix != ".json":
        return {"annotationid", "annotator", "leadtime"} <= set(file.table.headings)
    first = file.json[0] if isinstance(file.json, list) and file.json else file.json
    return isinstance(first, dict) and (isinstance(first.get("data"), dict) or "annotator" in first)


def _read(file: LabelFile) -> tuple[str, Ballots]:
    questions: dict[str, None] = {}
    if file.suffix == ".json":
        tasks = file.json if isinstance(file.json, list) else [file.json]
        try:
            records = [
                (number, record)
                for number, task in enumerate(tasks, 1)
                for record in _annotations(task, questions)
            ]
        except (AttributeError, KeyError, TypeError) as error:
            raise UserError(
                f"{file.path} is not as Label Studio exports it ({error!r}); export it again"
            ) from error
        file = file.as_table(Table.of_dicts(file.path, records, "task"))
    table = file.table
    answers = [at for at, title in enumerate(table.header) if title in questions]
    if not answers:  # A table does not say which columns are answers, and which the task's data.
        others = [at for at in file.other_columns() if table.headings[at] not in _OWN.split()]
        usual = [at for at in others if table.headings[at] in (*headings.LABEL, "choice")]
        answers = usual or others
    label, time = only_label_column(file, answers), table.column("updated_at", "created_at")
    is_sortable = time is not None and all(t[:4].isdigit() for t in table.first_values(time))
    if file.flags.before_records and time is not None and is_sortable:
        rows = sorted(table.rows(file.problems), key=lambda row: row[1][time])
        file = file.as_table(Table(file.path, table.header, lambda: enumerate(c for _, c in rows)))
    return "label-studio", read_votes(file, label, table.column("annotator"), is_export=True)


def _annotations(task: dict[str, Any], questions: dict[str, None]) -> Iterator[dict[str, Any]]:
    """A task as the rows of a CSV export. Its drafts and its model's predictions are no votes."""
    if not isinstance(task.get("data"), dict):
        yield dict(task.items())
        return
    for annotation in task.get("annotations") or task.get("completions") or [{}]:
        answers = defaultdict(list)
        for result in annotation.get("result") or []:
            if result.get("type") in ("choices", "taxonomy"):
                answers[result["from_name"]].append(result["value"])
                questions[result["from_name"]] = None
        person = annotation.get("completed_by")
        if isinstance(person, dict):
            person = person.get("email") or person.get("id")
        yield {
            **{key: value for key, value in task["data"].items() if isinstance(value, str)},
            **dict.fromkeys(questions),  # The task's data may have a key of the same name.
            **answers,
            "annotator": person,
            "updated_at": annotation.get("updated_at") or annotation.get("created_at"),
            "was_cancelled": bool(annotation.get("was_cancelled") or annotation.get("skipped")),
        }


FORMAT = LabelFormat(("label-studio",), _read, _recognises, suffixes=(TABLE, ".json"))
