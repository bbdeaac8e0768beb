"""``record.json``: all that a run knew of each image, but for its pixels."""

from pathlib import Path
from typing import Any

import torch

from fuzzykernels.data.image_set import ImageSet
from fuzzykernels.data.record import Facts, Votes
from fuzzykernels.data.store import blank_store
from fuzzykernels.train.runs import formats

_PLAIN = ("names", "classes", "is_soft", "scores_unlabelled", "scoring", "as_read", "inherited")
_TENSORS = ("splits", "truth", "labels", "fuzzy", "learnt", "groups")
_OF_VOTES = ("rows", "voters", "labels", "weights")


def write_record(path: Path, data: ImageSet) -> None:
    content: dict[str, Any] = {name: getattr(data, name) for name in (*_PLAIN, "intensity_range")}
    content |= {n: each.tolist() for n in _TENSORS if (each := getattr(data, n)) is not None}
    content |= {
        "shape": data.images.shape[1:],
        "hashes": [each.hex() for each in data.images.hashes],
    }
    content["facts"] = {
        row: {name: value for name, value in each._asdict().items() if value}
        for row, each in data.facts.items()
    }
    if votes := data.cast:
        content["votes"] = {name: getattr(votes, name).tolist() for name in _OF_VOTES}
        content["annotators"] = votes.annotators
    formats.write_json(path, content, indent=None)


def read_record(path: Path) -> ImageSet:
    """With black images that have the true ones' hashes."""
    content = formats.read_json(path)
    with formats.parsing(path):
        known: dict[str, Any] = {name: content[name] for name in _PLAIN}
        known |= {name: tuple(content[name] or ()) or None for name in ("names", "intensity_range")}
        known |= {name: torch.tensor(content[name]) for name in _TENSORS if name in content}
        images = blank_store(len(known["names"]), content["shape"])
        images.hashes = list(map(bytes.fromhex, content["hashes"]))
        known["facts"] = {int(row): Facts(**each) for row, each in content["facts"].items()}
        if votes := content.get("votes"):
            *places, weights = (torch.tensor(votes[name]) for name in _OF_VOTES)
            rows, voters, labels = (each.long() for each in places)
            known["cast"] = Votes(tuple(content["annotators"]), rows, voters, labels, weights)
        known["classes"] = tuple(content["classes"])
        return ImageSet(images, **known)
