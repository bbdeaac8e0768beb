"""What a table's headings mean, and which of its columns names the images."""

import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from fuzzykernels.data.labels.match import MISSING, is_file_name, match
from fuzzykernels.data.labels.table import Table
from fuzzykernels.data.problems import Problems

_CLEAR = (
    "imgfilename imagepath imgpath filepath path imagefilename imagefile filename image img "
    "imagename imgname images imageid imgid objectid imageurl"
)
CLEAR_IMAGE = tuple(_CLEAR.split())
# These can also start a title, or number the rows.
IMAGE = (*CLEAR_IMAGE, "file", "fname", "picture", "photo", "name", "id", "item", "task")
LABEL = ("label", "classlabel", "class", "classname", "category", "labels", "annotation")
SPLIT = ("split", "splits", "usage", "set", "subset", "partition", "dataset", "phase", "traintest")
ANNOTATOR = tuple(
    role + ending
    for role in ("annotator", "rater", "labeler", "labeller", "worker", "user", "expert", "coder")
    for ending in ("", "id", "name")
)
# Not every letter: "experts" or "votes" is no annotator.
NUMBERED_ANNOTATOR = re.compile(
    rf"({'|'.join(ANNOTATOR)}|reader|observer|reviewer|vote|label)(\d+|[a-r])"
)
COUNT = re.compile(
    r"counts?|n|times(chosen|voted)|freq(uency)?|tally|(vote|label)s?count|(n|num|numberof|noof)?(votes|annotations)"
)
NO_COUNT = re.compile(
    r"|unnamed:\d+|index|row|.*id|.*(time|date|stamp)|[xy](min|max|[012])?|width|height"
)
# In a wide table these describe a row, though the first kind may also count a class of that name.
ALSO_A_WORD = re.compile(r"index|id|path|usage|split|comments?|notes?|remarks?|date|time|total|sum")
NO_VOTES = re.compile(
    rf"{ALSO_A_WORD.pattern}||unnamed:\d+|imageid|filename|timestamp|createdat|totalvotes|"
    r"(n|num)?votes|consensus|majority|confidence"
)
OF_A_MODEL = re.compile(r"(model|ml|auto)?(pred|predicted|prediction)(label|class)?|model(label)?")
NO_PERSON = re.compile(rf"{OF_A_MODEL.pattern}|gold.*|.*truth|true(label|class)|correct.*")

_OF_TOOLS = re.compile(r"hitid|assignmentstatus|subjectdata|annotationid|(in|out)put:.+")
_FLAG = "--image-column NAME"


def marks_a_header(name: str) -> bool:
    """Whether no title or row of data would have such a cell."""
    return name in CLEAR_IMAGE or bool(_OF_TOOLS.fullmatch(name))


def find_image_column(table: Table, images: Sequence[str], folder: Path | None) -> int:
    """Of the columns that are named so or hold file names, the one that fits ``images``."""
    named = [each for each in map(table.column, IMAGE) if each is not None]
    every = range(len(table.header))
    files = [column for column in every if any(map(is_file_name, table.first_values(column)))]
    candidates = list(dict.fromkeys([*named, *files]))
    if not candidates:  # Those of MTurk and Toloka, or the only one beside the labels.
        candidates = [c for c in every if table.headings[c].startswith("input")]
        rest = [c for c in every if table.headings[c] not in (*LABEL, *ANNOTATOR)]
        candidates = candidates or (rest if len(rest) == 1 else [])
    if not candidates:
        raise table.question(
            "no column is known to name the images", f"{_FLAG} --label-column NAME"
        )
    if len(candidates) == 1:
        return candidates[0]

    lines = {tuple(cells[c] for c in candidates) for _, cells in table.rows(Problems())}
    cells = {column: [line[at] for line in lines] for at, column in enumerate(candidates)}
    rows = {column: match(cells[column], images, folder, False)[0] for column in candidates}
    if all((rows[column] == MISSING).all() for column in files):
        rows |= {column: match(cells[column], images, folder)[0] for column in files}
    fitting = [column for column in candidates if (rows[column] != MISSING).any()]
    plain = [c for c in candidates if c in files or table.headings[c] in CLEAR_IMAGE]
    if not fitting:
        return (plain or candidates)[0]
    # The number of a row or a task can be the name of a file by chance.
    numbers = [c for c in fitting if all(cell.isdigit() for cell in cells[c] if cell)]
    if plain and numbers == fitting and not set(fitting) & set(plain):
        raise table.question(
            f"nothing under {table.titles(plain)} matches an image such as {images[0]}, and the "
            f"numbers under {table.titles(fitting)} may do so by chance",
            _FLAG,
        )
    for preferred in (set(fitting) - set(numbers), files, named):
        fitting = [column for column in fitting if column in preferred] or fitting
    best = max(fitting, key=lambda column: int((rows[column] != MISSING).sum()))
    if any(np.any((rows[c] != rows[best]) & (rows[c] != MISSING)) for c in fitting):
        raise table.question(f"{table.titles(fitting)} name different images in one row", _FLAG)
    return best
