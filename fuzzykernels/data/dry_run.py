"""Count a data set and list its problems, without training."""

import sys
from dataclasses import asdict
from pathlib import Path
from typing import Any

from torch import Tensor

from fuzzykernels.data import sources
from fuzzykernels.data.groups import with_groups
from fuzzykernels.data.image_set import UNKNOWN, ImageSet, Split
from fuzzykernels.data.options import DataOptions
from fuzzykernels.data.problems import Problems
from fuzzykernels.data.splits import (
    complete_splits,
    excluded_images,
    scored_split,
    unscored_classes,
)
from fuzzykernels.errors import UserError
from fuzzykernels.options import check_names, flags_of, given_values


def dry_run(data: str | Path, given: dict[str, Any]) -> dict[str, Any]:
    """The report of ``fuzzykernels.data.check``."""
    problems = Problems()
    check_names(given, flags_of(DataOptions))
    options = DataOptions(**given_values(given))
    described = sources.describe(data, options, problems, _note_download)
    images = sources.with_pixels(data, described, options, problems, note=lambda text: None)
    images = with_groups(images, problems)
    voted = images.splits != Split.UNLABELED if images.votes is None else images.votes.sum(1) > 0
    by_machine = images.where("is_by_machine")
    voted, fuzzy = voted | by_machine, images.fuzzy & ~by_machine
    kinds = {"certain": voted & ~fuzzy, "fuzzy": fuzzy, "unlabeled": ~voted}
    split, obstacle = _with_splits(images, options.scoring)
    scored = scored_split(split)
    if obstacle:
        problems.note(f"Training would stop: {obstacle}")
    elif scored is not None and (
        warning := unscored_classes(split, str(scored), split.scorable_rows(scored))
    ):
        problems.note(f"Warning: {warning}")
    if warning := excluded_images(split):
        problems.note(f"Warning: {warning}")
    masks = {str(each): split.splits == each for each in Split if len(split.rows(each))}
    columns = {"certain": kinds["certain"], "fuzzy": kinds["fuzzy"], **masks}
    per_class = {name: _per_class(images, mask) for name, mask in columns.items()}
    return {
        "images": len(images.names),
        "classes": list(images.classes),
        **{name: int(mask.sum()) for name, mask in kinds.items()},
        "splits": {name: int(mask.sum()) for name, mask in masks.items()},
        "scored": None if obstacle else split.scoring if scored is None else str(scored),
        "groups": len(images.sides.unique()) if images.where("group").any() else None,
        "per_class": {
            name: {column: counts[number] for column, counts in per_class.items()}
            for number, name in enumerate(images.classes)
        },
        "problems": [asdict(problem) for problem in problems.all()],
        "ready": not obstacle and not any(problem.stops for problem in problems.all()),
    }


def _note_download(text: str) -> None:
    print(text, file=sys.stderr, flush=True)  # Standard output may be JSON.


def _with_splits(data: ImageSet, scoring: str | None) -> tuple[ImageSet, str | None]:
    """``data`` with the splits that training would draw, or as it is with the reason why not."""
    if data.classes and data.labelled_classes() < 2:
        return data, "it needs labelled images of at least two classes"
    if len(data.names) < 2:
        return data, "clustering needs at least two images"
    try:
        return complete_splits(data, 0, scoring), None
    except UserError as error:
        return data, str(error)


def _per_class(data: ImageSet, mask: Tensor) -> list[int]:
    known = data.labels.where(data.labels != UNKNOWN, data.truth)
    return known[mask & (known != UNKNOWN)].bincount(minlength=len(data.classes)).tolist()
