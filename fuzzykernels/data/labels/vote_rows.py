"""Reads a table with one vote a row, once its columns are known."""

import re
from collections.abc import Callable
from functools import partial
from typing import Any

from fuzzykernels.data.labels import headings, times
from fuzzykernels.data.labels.ballots import Ballots
from fuzzykernels.data.labels.counts import MAX_COUNT, count_column
from fuzzykernels.data.labels.label_file import LabelFile
from fuzzykernels.data.labels.own_file import OwnRows
from fuzzykernels.data.labels.table import Table
from fuzzykernels.data.labels.text import clean, number, parse_json
from fuzzykernels.data.problems import Problems
from fuzzykernels.data.record import MODEL

_WITHDRAWN = ("rejected", "cancelled", "canceled", "skipped", "expired")
_STATUS = re.compile(r"(assignment:?|annotation|review|task|work)?(status|state)")
_ANSWER_KEYS = ("choices", "choice", "label", "labels")


def only_label_column(file: LabelFile, answers: list[int]) -> int:
    """The one that ``--label-column`` names, or else the only one of ``answers`` that is filled."""
    if (given := file.given_column("label")) is not None:
        return given
    answers = [column for column in answers if column != file.image_column]
    if len(answers) > 1:
        filled = {c for _, cells in file.table.rows(Problems()) for c in answers if cells[c]}
        answers = sorted(filled)
    if len(answers) != 1:
        doubt = f"any of {file.table.titles(answers)} may hold the labels"
        raise file.table.question(
            doubt if answers else "no column is known to hold the labels", "--label-column NAME"
        )
    return answers[0]


def read_votes(
    file: LabelFile, label: int, annotator: int | None, is_export: bool = False
) -> Ballots:
    """Rejected and cancelled work is no vote. In a tool's export, labels may be JSON."""
    table, ballots = file.table, Ballots(file.problems, file.table.place)
    if (given := file.given_column("annotator")) is not None:
        annotator = given
    count = file.given_column("count")
    if not (file.flags.count_column or is_export or file.is_own or file.flags.before_records):
        count = count_column(file, label, annotator)
    roles = {"image": file.image_column, "label": label, "annotator": annotator, "count": count}
    ballots.columns = {role: table.titles([at]) for role, at in roles.items() if at is not None}
    if len(set(roles.values()) - {None}) < len(ballots.columns):
        raise table.question("one column is named for two roles", "flags that name different ones")
    own, is_withdrawn = file.is_own and OwnRows(file, ballots), _withdrawal(table, label)
    is_predicted = headings.OF_A_MODEL.fullmatch(table.headings[label])
    if not (is_export or own):
        file.note_unread(label, annotator, count)
    if not file.flags.before_records:
        ballots.newest = partial(times.newest, file, [label, annotator, count])
    for line, cells in table.rows(file.problems):
        image = file.image_of(ballots, cells, line)
        if image is None:
            continue
        if is_withdrawn(cells):
            file.problems.note("Rejected or cancelled work, which is no vote", table.place(line))
            continue
        text = _answer(cells[label]) if is_export else cells[label]
        if text is None:
            file.problems.error(
                "Answers that are not one class; mend them, or name another --label-column",
                f"{table.place(line)}: {cells[label][:100]}",
            )
            continue
        is_vote = not own or own.is_vote(image, text, cells, line)
        if is_predicted and text and not own:
            ballots.tell(image, label=text, source=MODEL)
            is_vote = False
        person = "" if annotator is None or file.is_blank(cells[annotator]) else cells[annotator]
        weight = (
            1.0 if count is None else 0.0 if file.is_blank(cells[count]) else number(cells[count])
        )
        if text and not (0 <= weight <= 1 or (1 < weight <= MAX_COUNT and weight.is_integer())):
            problem = "Cells that are no count of votes; mend them, or add --count-column none"
            file.problems.error(problem, table.place(line))
        elif weight and (is_vote or file.flags.before_records):
            if count is not None:
                ballots.count_repeats(person)
            ballots.vote(image, text, line, person, weight)
    return ballots


def _withdrawal(table: Table, label: int) -> Callable[[list[str]], bool]:
    statuses = [at for at, name in enumerate(table.headings) if _STATUS.fullmatch(name)]
    cancelled = table.column("was_cancelled")
    # MTurk's reviewers write their reason here, and then upload the file.
    reason = None if table.column("AssignmentStatus") is None else table.column("Reject")
    answer = table.column("answer")  # Prodigy's, to the label that it offered
    return lambda cells: (
        (answer is not None and answer != label and cells[answer] in ("reject", "ignore"))
        or any(cells[at].lower() in _WITHDRAWN for at in statuses)
        or (cancelled is not None and cells[cancelled].lower() in ("true", "1"))
        or (reason is not None and cells[reason] != "")
    )


def _answer(cell: str) -> str | None:
    """The one class in a cell, which may be JSON. None if it has several, or a drawing."""
    try:
        value: Any = parse_json(cell) if cell.startswith(("[", "{")) else cell
    except ValueError:
        return cell
    while isinstance(value, list | dict) and value:
        if isinstance(value, list):
            if len(value) > 1:
                return None
            value = value[0]
        elif isinstance(paths := value.get("taxonomy"), list):
            value = [">".join(map(str, path)) for path in paths if isinstance(path, list)]
        else:
            value = [value[key] for key in _ANSWER_KEYS if key in value][:1] or [*value.values()]
    return clean(value) if isinstance(value, str) else None if value else ""
