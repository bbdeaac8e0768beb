"""What people and their tools call the columns of a label file, as ``heading`` spells it."""

import re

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


def marks_a_header(name: str) -> bool:
    """Whether no title or row of data would have such a cell."""
    return name in CLEAR_IMAGE or bool(_OF_TOOLS.fullmatch(name))
