"""The text of a label file, and of its cells."""

import csv
import json
import math
import re
import shlex
import unicodedata
import zipfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import lru_cache
from pathlib import Path
from typing import Any

from fuzzykernels.errors import UserError

MAX_BYTES = 512 * 2**20

File = Path | zipfile.Path

# This project's CSV writer puts a quote before text that a spreadsheet would run as a formula.
_PROTECTED = re.compile(r"' *[=+\-@\t\r\n']")
# Left out are "1,000", which may be one or a thousand, and "007", which is a name.
_NUMBER = re.compile(r"(?!0\d)[+-]?(\d+(\.\d*|,(?!\d{3}$)\d+)?|\.\d+)([eE][+-]?\d+)?", re.ASCII)
_MOST_IN_A_FLAG = 30


def check_size(path: Path, size: int) -> None:
    """Refuse labels of ``size`` bytes, unpacked, if that is past the limit."""
    if size > MAX_BYTES:
        raise UserError(
            f"{path} has {size / 2**20:,.0f} MiB, and the limit for a label file is "
            f"{MAX_BYTES // 2**20} MiB; drop the columns that hold no votes, or save counts"
        )


@contextmanager
def open_lines(path: File, encoding: str) -> Iterator[Iterator[str]]:
    """The lines of ``path``. Reading in the wrong encoding raises a ``UserError``."""
    try:
        with path.open("r", encoding=encoding, newline="") as file:
            # Files that were joined end to end keep a byte-order mark each.
            yield (line.removeprefix("\ufeff") for line in file)
    except UnicodeError as error:
        raise UserError(
            f"{path} is not {encoding} text ({getattr(error, 'reason', error)}); name its "
            "encoding, as --encoding latin-1, cp1252 or utf-16, or save it as UTF-8"
        ) from error


def parse_json(text: str) -> Any:
    """Numbers stay as they are written, since a class's name is text. Raises ``ValueError``."""
    try:
        return json.loads(text, parse_int=str, parse_float=str, parse_constant=lambda _: None)
    except RecursionError as error:
        raise ValueError("it is nested too deeply") from error


def clean(cell: str) -> str:
    """A cell without the spaces around it or a protecting quote, and spelt in one way."""
    cell = cell.strip()
    if cell.startswith("'") and _PROTECTED.match(cell):
        cell = cell[1:]
    return one_spelling(cell)


def one_spelling(text: str) -> str:
    """``text`` with composed accents and ordinary spaces, as the others look just the same."""
    return text if text.isascii() else unicodedata.normalize("NFC", text).replace("\xa0", " ")


def heading(cell: str) -> str:
    """A column's name as it is compared: ``Image name`` and ``image_name`` are the same."""
    return re.sub(r"[\s_.-]+", "", cell).casefold()


@lru_cache(maxsize=4096)
def number(cell: str) -> float:
    """The value of a cell, with a decimal point or comma, or NaN."""
    return float(cell.replace(",", ".")) if _NUMBER.fullmatch(cell) else math.nan


def listed(text: str | None) -> list[str]:
    """The names in a flag's value. One that holds a comma is in double quotes."""
    cells = next(csv.reader([" ".join((text or "").splitlines())], skipinitialspace=True))
    return [one_spelling(name.strip()) for name in cells]


def as_flag(flag: str, names: Sequence[str]) -> str:
    """A flag that lists ``names``, as a shell takes it."""
    if len(names) > _MOST_IN_A_FLAG:
        return f"{flag} A,B,..."
    cells = ('"' + n.replace('"', '""') + '"' if "," in n or '"' in n else n for n in names)
    value = shlex.quote(",".join(cells))
    return f"{flag}{'=' if names and names[0].startswith('-') else ' '}{value}"
