"""Tables with one row an image, and a column for each class or for each annotator."""

import math
import re
from collections import Counter
from functools import lru_cache

from fuzzykernels.data.labels.ballots import MAX_CLASSES, Ballots
from fuzzykernels.data.labels.table import ANNOTATOR_COLUMNS, Table
from fuzzykernels.data.labels.text import heading
from fuzzykernels.data.problems import Problems
from fuzzykernels.errors import UserError

# Columns that describe a row and hold no votes. --classes can still pick one.
_NO_VOTES = re.compile(
    r"(|unnamed:\d+|index|(image)?id|path|filename|usage|split|"
    r"comments?|notes?|remarks?|date|time(stamp)?|createdat|"
    r"total(votes)?|sum|(n|num)?votes|consensus|majority|confidence|agreement)"
)
_NUMBERED_ANNOTATOR = re.compile(
    rf"({'|'.join(ANNOTATOR_COLUMNS)}|reader|observer|reviewer|vote|label)(\d+|[a-r])"
)
# "1,000" is left out: it may be one or a thousand.
_NUMBER = re.compile(r"[+-]?(\d+(\.\d*|,(?!\d{3}$)\d+)?|\.\d+)([eE][+-]?\d+)?", re.ASCII)
_MAX_COUNT = 2**24  # float32 counts exactly up to here
_FLAGS = "--label-format wide-counts or --label-format wide-annotators"


def read(
    table: Table,
    kind: str | None,
    image: int,
    others: list[int],
    group: int | None,
    ballots: Ballots,
) -> str:
    """Read the columns among ``others`` that hold votes, and return the format."""
    columns = [
        column for column in others if not _NO_VOTES.fullmatch(heading(table.header[column]))
    ]
    values = _values(table, columns)
    numeric = [column for column in columns if _holds_numbers(values[column])]
    words = [column for column in columns if values[column] and column not in numeric]
    if not columns:
        raise UserError(f"{table.path} has no column of labels; name that column 'label'")
    kind = kind or _detect(table, numeric, words, values)
    if kind == "wide-counts":
        chosen = sorted(set(columns) - set(words), key=lambda column: table.header[column])
        if len(chosen) < 2:
            raise UserError(
                f"{table.path} has fewer than two columns of counts among "
                f"{table.titles(others)}; if they hold labels, give --label-format wide-annotators"
            )
        read_counts(table, image, chosen, group, ballots)
    else:
        # With labels in common, a column that shares none is a remark, a place or a measurement.
        agreeing = _sharing_labels(columns, values)
        named = [column for column in columns if _names_an_annotator(table, column)]
        chosen = sorted({*agreeing, *named}) if agreeing else columns
        _read_annotators(table, image, chosen, group, ballots)
    unread = [column for column in others if column not in chosen and values.get(column, True)]
    note_unread(table, unread, ballots.problems)
    return kind


def read_counts(
    table: Table, image: int, columns: list[int], group: int | None, ballots: Ballots
) -> None:
    """``columns`` are the classes. An empty cell is 0."""
    classes = ballots.declared = [table.header[column] for column in columns]
    if twice := [name for name, count in Counter(classes).items() if count > 1]:
        raise UserError(f"{table.path} has two columns named {twice[0]!r}; rename one")
    for line, cells in table.rows(ballots.problems):
        seen = cells[image] in ballots.names
        number = ballots.image(cells[image], line, "" if group is None else cells[group])
        if number is None:
            continue
        if seen:
            ballots.problems.note("Adding up repeated rows", f"line {line}: {cells[image]}")
        counts = [_number(cells[column] or "0") for column in columns]
        shares = abs(sum(counts) - 1) < 0.05
        for name, column, count in zip(classes, columns, counts, strict=True):
            if not (0 <= count <= _MAX_COUNT and (shares or count.is_integer())):
                ballots.problems.error(
                    "Cells that are no count of votes; mend them, or pick the class columns "
                    "with --classes",
                    f"line {line}: {cells[column]!r} under {name}",
                )
            elif count:
                ballots.vote(number, name, line, weight=count)


def note_unread(table: Table, columns: list[int], problems: Problems) -> None:
    """Say which columns play no part."""
    if named := [column for column in columns if table.header[column]]:
        problems.note(f"Not reading the label file's columns {table.titles(named)}")


def _read_annotators(
    table: Table, image: int, columns: list[int], group: int | None, ballots: Ballots
) -> None:
    annotators = {column: f"{table.header[column]} (column {column + 1})" for column in columns}
    for line, cells in table.rows(ballots.problems):
        number = ballots.image(cells[image], line, "" if group is None else cells[group])
        if number is not None:
            for column, annotator in annotators.items():
                ballots.vote(number, cells[column], line, annotator)


def _detect(
    table: Table, numeric: list[int], words: list[int], values: dict[int, Counter[str]]
) -> str:
    filled = sorted(numeric + words)
    named = [column for column in filled if _names_an_annotator(table, column)]
    if len(filled) < 2 and not numeric:
        return "wide-annotators"
    if len(named) > 1 or (_sharing_labels(words, values) and len(numeric) < 2):
        return "wide-annotators"
    if len(numeric) > 1 and not _sharing_labels(words, values) and _are_counts(table, numeric):
        return "wide-counts"
    if numeric:
        raise UserError(
            f"{table.path} is ambiguous: the numbers under {table.titles(numeric)} may be counts "
            f"of votes for classes, or annotators' labels; give {_FLAGS}, "
            "or name the one column of labels 'label'"
        )
    raise UserError(
        f"{table.path} is ambiguous: its columns {table.titles(words)} share no label; name the "
        "column of labels 'label', or give --label-format wide-annotators if each is an annotator"
    )


def _are_counts(table: Table, columns: list[int]) -> bool:
    """Annotators mostly agree, so their rows repeat one number. Rows of counts seldom do."""
    rows = agreeing = with_zeros = 0
    totals = set()
    for _, cells in table.rows(Problems()):
        numbers = [n for column in columns if not math.isnan(n := _number(cells[column]))]
        if not numbers:
            continue
        rows += 1
        with_zeros += 0 in numbers
        times = max(map(numbers.count, set(numbers) - {0}), default=len(numbers))
        agreeing += times > 1 and 2 * times > len(numbers)
        totals.add(round(sum(numbers), 1))
    if len(totals - {0}) == 1 and 2 * agreeing < rows:
        return True
    return 10 * agreeing <= rows <= 2 * with_zeros


def _values(table: Table, columns: list[int]) -> dict[int, Counter[str]]:
    """How often each column holds each text. Past the limit on classes, new texts are dropped."""
    values: dict[int, Counter[str]] = {column: Counter() for column in columns}
    for _, cells in table.rows(Problems()):
        for column, seen in values.items():
            if (cell := cells[column]) and (len(seen) <= MAX_CLASSES or cell in seen):
                seen[cell] += 1
    return values


def _holds_numbers(values: Counter[str]) -> bool:
    """A few slips do not make a column text, which would silently drop its class."""
    numbers = sum(count for cell, count in values.items() if not math.isnan(_number(cell)))
    return numbers > 0 and 2 * numbers >= values.total()


def _sharing_labels(columns: list[int], values: dict[int, Counter[str]]) -> list[int]:
    spread = Counter(cell for column in columns for cell in values[column])
    return [column for column in columns if any(spread[cell] > 1 for cell in values[column])]


def _names_an_annotator(table: Table, column: int) -> bool:
    return bool(_NUMBERED_ANNOTATOR.fullmatch(heading(table.header[column])))


@lru_cache(maxsize=4096)
def _number(cell: str) -> float:
    return float(cell.replace(",", ".")) if _NUMBER.fullmatch(cell) else math.nan
