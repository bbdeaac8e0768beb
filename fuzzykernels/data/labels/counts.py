"""Votes that are given by their number: under a column for each class, or in a column of counts."""

from collections import Counter

from fuzzykernels.data.labels import headings
from fuzzykernels.data.labels.ballots import Ballots
from fuzzykernels.data.labels.label_file import LabelFile
from fuzzykernels.data.labels.text import as_flag, number
from fuzzykernels.data.problems import Problems
from fuzzykernels.errors import UserError

MAX_COUNT = 2**24  # float32 counts exactly up to here
TICKS = {"true": 1.0, "x": 1.0, "false": 0.0}  # as pandas' get_dummies and people write them


def read_counts(file: LabelFile, columns: list[int], ballots: Ballots) -> None:
    """``columns`` are the classes. An empty cell is 0."""
    table, image = file.table, file.image_column
    classes = ballots.declared = [table.header[column] for column in columns]
    ballots.columns = {"image": table.titles([image]), "counts": table.titles(columns)}
    if twice := [name for name, count in Counter(classes).items() if count > 1]:
        raise UserError(f"{table.path} has two columns named {twice[0]!r}; rename one")
    for line, cells in table.rows(ballots.problems):
        seen = cells[image] in ballots.names
        if (row := file.image_of(ballots, cells, line)) is None:
            continue
        if seen:
            ballots.problems.note("Adding up repeated rows", f"{table.place(line)}: {cells[image]}")
        counts = [_count(file, cells[at]) for at in columns]
        shares = abs(sum(counts) - 1) < 0.05
        for name, column, count in zip(classes, columns, counts, strict=True):
            if not (0 <= count <= MAX_COUNT and (shares or count.is_integer())):
                ballots.problems.error(
                    "Cells that are no count of votes; mend them, or pick the class columns "
                    "with --classes",
                    f"{table.place(line)}: {cells[column]!r} under {name}",
                )
            elif count:
                ballots.vote(row, name, line, weight=count)


def _count(file: LabelFile, cell: str) -> float:
    return 0.0 if file.is_blank(cell) else TICKS.get(cell.lower(), number(cell))


def count_column(file: LabelFile, label: int, annotator: int | None) -> int | None:
    """In a table with one label a row: the column that says how many people gave it, if any."""
    table, image = file.table, file.image_column
    others = [at for at in file.other_columns(label, annotator) if file.holds_numbers(at)]
    named = [at for at in others if headings.COUNT.fullmatch(table.headings[at])]
    unnamed = [at for at in others if not headings.NO_COUNT.fullmatch(table.headings[at])]
    if not (columns := named or (unnamed if annotator is None else [])):
        return None
    seen: dict[tuple[str, str], tuple[list[str], list[str]]] = {}
    differing = set[int]()
    for _, cells in table.rows(Problems()):
        key = cells[image], "" if annotator is None else cells[annotator]
        counts = [cells[at] for at in columns]
        labels, first = seen.setdefault(key, ([], counts))
        if cells[label] in labels and not named:  # Then each vote has a row of its own.
            return None
        differing |= {at for at, a, b in zip(columns, first, counts, strict=True) if a != b}
        labels.append(cells[label])
    # Votes that are counted have one row for an image's class, and a lone row has at least one.
    is_tally = all(
        len(set(labels)) == len(labels) and (labels[1:] or not labels[0] or number(first[0]) >= 1)
        for labels, first in seen.values()
    )
    if len(named) == 1 and annotator is None and is_tally and not table.numbers_its_rows(named[0]):
        return named[0]
    if doubtful := [at for at in sorted(differing) if named or not table.numbers_its_rows(at)]:
        raise table.question(
            f"the numbers under {table.titles(doubtful)} may say how many votes a row stands for",
            f"{as_flag('--count-column', [table.header[doubtful[0]]])}, or --count-column none",
        )
    return None
