"""Tables as CSV files, and as text."""

import codecs
import csv
import operator
from collections.abc import Collection, Iterable, Sequence
from pathlib import Path
from typing import Any

from fuzzykernels.files import atomic

# A spreadsheet runs a cell that starts with one of these. The quote is here so that taking one
# leading quote off always gives the text back.
_NEEDS_QUOTE = ("=", "+", "-", "@", "\t", "\r", "\n", "'")


def write_csv(
    path: Path,
    header: Sequence[str],
    rows: Iterable[Iterable[Any]],
    separator: str = ",",
    encoding: str = "utf-8",
    verbatim: Collection[str] = (),
) -> None:
    """Write a table, and make its folder. Text that would run as a formula gets a leading quote.

    The columns ``verbatim`` get none: another program looks its own names up in them.
    """
    path.parent.mkdir(parents=True, exist_ok=True)
    with atomic(path) as file:
        text = codecs.getwriter(encoding)(file, "backslashreplace")
        writer = csv.writer(text, delimiter=separator)
        writer.writerow(header)
        forms = [str if title in verbatim else _cell for title in header]
        writer.writerows(map(operator.call, forms, row) for row in rows)


def read_csv(path: Path) -> list[dict[str, str]]:
    """The rows of a table that ``write_csv`` wrote, with any protecting quotes still on."""
    with path.open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


def as_cell(text: str) -> str:
    """``text`` as it reads back from a file of ``write_csv``."""
    return _cell(text).encode("utf-8", "backslashreplace").decode()


def _cell(value: Any) -> Any:
    if isinstance(value, float):
        return f"{value:.6g}"
    if isinstance(value, str) and value.lstrip(" ").startswith(_NEEDS_QUOTE):
        return "'" + value
    return value


def counted(count: int, noun: str) -> str:
    """As "1 image" or "2,500 images"."""
    return f"{count:,} {noun}{'s' * (count != 1)}"


def text_table(
    header: Sequence[str], rows: Iterable[Sequence[str]], left: int = 1, style: str = "markdown"
) -> str:
    """The first ``left`` columns are text and the others numbers. An empty one is left out.

    ``style`` is "markdown", "aligned markdown", or "columns" for no rule and no bars.
    """
    columns = []
    for position, (title, *cells) in enumerate(zip(header, *rows, strict=True)):
        if any(cells):
            width = 0 if style == "markdown" else max(map(len, [title, *cells]))
            rule = "--" + "-" * (width - 3) + ("-" if position < left else ":")
            column = [title, *[rule] * (style != "columns"), *cells]
            columns.append(
                [(str.ljust if position < left else str.rjust)(c, width) for c in column]
            )
    lines = zip(*columns, strict=True)
    return "\n".join("   ".join(x) if style == "columns" else f"| {' | '.join(x)} |" for x in lines)
