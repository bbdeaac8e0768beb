"""A path and then its label on each line, with no header."""

import re
from itertools import islice

from fuzzykernels.data.labels import headings
from fuzzykernels.data.labels.ballots import Ballots
from fuzzykernels.data.labels.label_file import LabelFile, LabelFormat
from fuzzykernels.data.labels.match import names_a_file
from fuzzykernels.data.labels.spreadsheets import HEADER_WITHIN
from fuzzykernels.data.labels.text import clean, heading, open_lines
from fuzzykernels.errors import UserError

_END_OF_A_PATH = re.compile(r'\.\w+"?(?=[\s,;|]|$)')
_SEPARATOR = re.compile(r"[,;|\t]")
# Several numbers are a box or several classes, and a word may be followed by a score or a split.
_MORE_THAN_A_LABEL = re.compile(r"[-\d.]+( +[-\d.]+)+|.* \d*\.\d+|.* (train|val|test)")
_CURE = "save the file as CSV under a header such as image,annotator,label"


def _split(text: str) -> tuple[str, str] | None:
    """A path may hold spaces, so it ends at its suffix."""
    for end in _END_OF_A_PATH.finditer(text):
        if names_a_file(path := text[: end.end()].strip().strip('"')):
            return path, text[end.end() :].strip(" \t\r\n,;|")
    return None


def _recognises(file: LabelFile) -> bool:
    """Its first row comes before anything that could be a table's header."""
    if file.suffix == ".xlsx":
        return False
    with open_lines(file.path, file.flags.encoding) as lines:
        start = list(islice(filter(str.strip, lines), HEADER_WITHIN))
    rows = list(map(_split, start))
    first = next((at for at, row in enumerate(rows) if row), 0)
    above = [heading(cell.strip('" ')) for text in start[:first] for cell in _SEPARATOR.split(text)]
    is_separated = any(map(_SEPARATOR.search, start[first:]))
    if len(above) > first and (is_separated or any(map(headings.marks_a_header, above))):
        return False
    labels = [row[1] for row in rows if row]
    return any(labels) and 2 * len(labels) > len(start) - first


def _read(file: LabelFile) -> tuple[str, Ballots]:
    """Lines above the first path are a title. A list with no suffixes splits at the last space."""
    ballots = Ballots(file.problems)
    with open_lines(file.path, file.flags.encoding) as lines:
        texts = {n: text for n, text in enumerate(lines, 1) if text.strip(" \t\r\n,;")}
    rows = {line: _split(text) for line, text in texts.items() if not text.startswith("# ")}
    if not any(rows.values()):
        stems = ((line, text.rsplit(None, 1)) for line, text in texts.items())
        rows = {line: (cells[0], "".join(cells[1:])) for line, cells in stems}
    for line, row in rows.items():
        if row is None and not ballots.names:
            words = [*map(heading, texts[line].split())]
            if len(words) > 2 and words[0] in headings.IMAGE and set(words) & set(headings.LABEL):
                raise UserError(f"{file.path}, line {line}: {_CURE}, as it has over two columns")
            continue
        is_quoted = row is not None and re.fullmatch(r'"[^"]*"', row[1])
        if row is None or (
            not is_quoted
            and (_MORE_THAN_A_LABEL.fullmatch(row[1]) or re.search(r'\t|"|[,;|]', row[1]))
        ):
            file.problems.error(
                f"Lines that are not a path and one label; mend them, or {_CURE}",
                f"line {line}: {' '.join(row or ())}",
            )
        elif (image := ballots.image(clean(row[0]), line)) is not None:
            ballots.vote(image, clean(row[1].strip('"')), line)
    return "list", ballots


FORMAT = LabelFormat(("list",), _read, _recognises)
