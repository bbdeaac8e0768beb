"""The ``annotations.json`` of the DCIC benchmark (Schmarje et al., 2022)."""

import json
from pathlib import Path
from typing import Any

from fuzzykernels.data.labels.ballots import Ballots
from fuzzykernels.data.labels.label_file import LabelFile, LabelFormat
from fuzzykernels.data.labels.table import Places
from fuzzykernels.data.labels.text import clean
from fuzzykernels.errors import UserError


def _read(file: LabelFile) -> tuple[str, Ballots]:
    """Every annotation of every set is a vote, repeats included. A null label is none."""
    ballots, sets = Ballots(file.problems, Places("annotation")), _sets(file.path, file.json)
    annotations = ((_person(group), each) for group in sets for each in group["annotations"])
    for group in sets:
        ballots.count_repeats(_person(group))
    for position, (person, annotation) in enumerate(annotations, 1):
        match annotation:
            case {"image_path": str() | None as name, "class_label": str() | None as label}:
                if (number := ballots.image(clean(name or ""), position)) is not None:
                    ballots.vote(number, clean(label or ""), position, person)
            case _:
                file.problems.error(
                    "Annotations that lack an image_path or a class_label as text; mend them",
                    f"annotation {position}: {json.dumps(annotation)[:100]}",
                )
    return "dcic", ballots


def _person(group: dict[str, Any]) -> str:
    return clean(str(group.get("user_mail") or ""))


def _sets(path: Path, content: Any) -> list[dict[str, Any]]:
    sets = content if isinstance(content, list) else [content]
    if not all(isinstance(s, dict) and isinstance(s.get("annotations"), list) for s in sets):
        raise UserError(
            f"{path} is not COCO's, Label Studio's or a list of rows, and not in DCIC's format, "
            "which is a list of sets such as "
            '[{"annotations": [{"image_path": "a.png", "class_label": "cat"}]}]; '
            "convert it to that, or to a table of image,label"
        )
    return sets


FORMAT = LabelFormat(("dcic",), _read, suffixes=(".json",))
