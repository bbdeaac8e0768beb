"""From votes to splits: certain images train with their class, and the others without."""

import re
from collections import defaultdict
from dataclasses import replace

import numpy as np
import torch

from fuzzykernels.data.image_set import UNKNOWN, ImageSet, Split, training_labels
from fuzzykernels.data.labels.ballots import Tally
from fuzzykernels.data.options import DataOptions
from fuzzykernels.data.problems import Problems

# Shares stored as float32 miss their value by up to 6e-8, and 0.9 must still reach 0.9.
_ROUNDING = 1e-7
_MOST_UNUSED = 1 / 3
_LIKE_NO_LABEL = ("na", "n/a", "#n/a", "nan", "none", "null", "-", "?", "-1")


def with_votes(data: ImageSet, tally: Tally, options: DataOptions, problems: Problems) -> ImageSet:
    """``data`` with the classes, splits and labels that the votes give, in place of its own."""
    votes = tally.votes
    total = votes.sum(1, dtype=np.float64)
    voted = total > 0
    truth = np.full(len(votes), UNKNOWN)
    top = votes.max(1, initial=0)
    if voted.any():
        has_winner = voted & ((votes == top[:, None]).sum(1) == 1)
        truth[has_winner] = votes.argmax(1)[has_winner]
    certain = (truth != UNKNOWN) & (top >= total * (options.certain - _ROUNDING))
    certain[list(tally.doubted)] = False
    trains = truth != UNKNOWN if options.fuzzy_labels else certain
    classes, top_classes = (tally.classes, votes.argmax(1)) if voted.any() else ((), truth)
    if options.soft_labels:
        trains = voted
    elif (unused := total[~trains].sum()) > _MOST_UNUSED * total.sum():
        problems.note(
            f"{unused / total.sum():.0%} of the votes are left unused, as they are on images that "
            "people disagree on; --soft-labels trains on them all"
        )
    _note_classes(classes, top_classes[trains], problems)

    splits = torch.from_numpy(np.where(trains, Split.TRAIN, Split.UNLABELED))
    return replace(
        data,
        classes=classes,
        splits=splits,
        truth=torch.from_numpy(truth),
        labels=training_labels(torch.from_numpy(top_classes), splits),
        votes=torch.from_numpy(votes) if classes else None,
        fuzzy=torch.from_numpy(voted & ~certain),
        provenance=tally.provenance,
        named_votes=tally.named_votes,
    )


def _note_classes(classes: tuple[str, ...], labels: np.ndarray, problems: Problems) -> None:
    if not classes:
        problems.note("No image has a vote, so all are unlabelled")
    counts = np.bincount(labels, minlength=len(classes))
    if empty := [name for name, count in zip(classes, counts, strict=True) if not count]:
        problems.note(
            "Classes with no certain image, which cannot be learnt; a lower --certain may help",
            *empty,
        )
    if blank := [name for name in classes if name.casefold() in _LIKE_NO_LABEL]:
        problems.note("Reading these as classes; where there is no label, empty the cell", *blank)
    alike = defaultdict(list)
    for name in classes:
        alike[re.sub(r"^0+(?=\d)|(?<=\d)[.,]0+$|[\s_-]", "", name.casefold())].append(repr(name))
    for names in alike.values():
        if len(names) > 1:
            problems.note("Classes that look alike but are kept apart", " and ".join(names))
