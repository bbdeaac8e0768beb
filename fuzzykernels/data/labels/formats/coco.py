"""COCO's JSON, with boxes or, as camera-trap sets use it, without."""

from collections import defaultdict
from typing import Any

from fuzzykernels.data.labels.ballots import Ballots
from fuzzykernels.data.labels.label_file import FOLDER, LabelFile, LabelFormat
from fuzzykernels.data.labels.per_split import files_named, joined
from fuzzykernels.data.labels.table import Table
from fuzzykernels.data.labels.text import number
from fuzzykernels.data.labels.vote_rows import read_votes
from fuzzykernels.errors import UserError

_IN_EACH_SPLIT = "_annotations.coco.json"  # as Roboflow exports it


def _recognises(file: LabelFile) -> bool:
    if file.path.is_dir():
        return bool(files_named(file.path, _IN_EACH_SPLIT))
    return isinstance(file.json, dict) and "images" in file.json and "categories" in file.json


def _read(file: LabelFile) -> tuple[str, Ballots]:
    """Each of an image's categories is one vote, however many objects have it."""
    flat = joined(file, _table, "file_name", _IN_EACH_SPLIT)
    return "coco", read_votes(flat, flat.table.require("COCO", "category"), None, is_export=True)


def _table(file: LabelFile) -> Table:
    try:
        images, names = (_by_id(file, part) for part in ("images", "categories"))
        classes = _class_names(names)
        found = defaultdict[str, dict[str, None]](dict)
        for position, each in enumerate(file.json.get("annotations", []), 1):
            if each["image_id"] not in images or each["category_id"] not in names:
                problem = "Annotations whose image_id or category_id is not listed; mend them"
                file.problems.error(problem, f"annotation {position}")
            elif number(str(each.get("score"))) < 1:
                file.problems.note(
                    "A model's annotations, which are no votes", f"annotation {position}"
                )
            else:
                found[each["image_id"]][classes[each["category_id"]]] = None
        rows = [
            (position, image | {"file_name": image["file_name"], "category": category})
            for position, (key, image) in enumerate(images.items(), 1)
            for category in found.get(key) or [""]
        ]
    except (AttributeError, KeyError, TypeError) as error:
        raise UserError(
            f"{file.path} is not as COCO has it ({error!r}): it needs images with an id and a "
            "file_name, categories with an id and a name, and annotations with the ids of both"
        ) from error
    return Table.of_dicts(file.path, rows or [(0, {"file_name": "", "category": ""})], "image")


def _class_names(categories: dict[str, Any]) -> dict[str, str]:
    """Two of one name get their parents', unless one is the other's, as in Roboflow's export."""
    parents = defaultdict(set)
    for each in categories.values():
        parents[each["name"]].add(each.get("supercategory"))
    return {
        key: f"{name}<{each['supercategory']}"
        if len(parents[name] - {name, None, "none"}) > 1
        else name
        for key, each in categories.items()
        for name in [each["name"]]
    }


def _by_id(file: LabelFile, part: str) -> dict[str, Any]:
    found: dict[str, Any] = {}
    for each in file.json[part]:
        if found.setdefault(each["id"], each) != each:
            raise UserError(f"{file.path} has two {part} with the id {each['id']}; renumber one")
    return found


FORMAT = LabelFormat(("coco",), _read, _recognises, suffixes=(".json", FOLDER))
