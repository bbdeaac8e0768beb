"""The text of a label file, and of its cells."""

import re
import unicodedata
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TextIO

from fuzzykernels.errors import UserError

# This project's CSV writer puts a quote before text that a spreadsheet would run as a formula.
_PROTECTED = re.compile(r"' *[=+\-@\t\r\n']")


@contextmanager
def open_text(path: Path, encoding: str) -> Iterator[TextIO]:
    """``path`` past any byte-order mark. Reading in the wrong encoding raises a ``UserError``."""
    try:
        with path.open(encoding=encoding, newline="") as file:
            if file.read(1) != "\ufeff":
                file.seek(0)
            yield file
    except UnicodeError as error:
        raise UserError(
            f"{path} is not {encoding} text ({getattr(error, 'reason', error)}); name its "
            "encoding, as --encoding latin-1, cp1252 or utf-16, or save it as UTF-8"
        ) from error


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
