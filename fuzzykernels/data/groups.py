"""Images that belong together, as those of one sample or patient, and must share a split."""

import re
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from fuzzykernels.data.image_set import ImageSet, Split
from fuzzykernels.data.problems import Problems
from fuzzykernels.errors import UserError


def groups_in_paths(pattern: str, names: Sequence[str]) -> list[str | None]:
    """What ``pattern``'s parentheses match in each name, or the whole match if it has none."""
    unknown = f"--groups is {pattern!r}, which is no column of a label file"
    try:
        expression = re.compile(pattern)
    except re.error as error:
        raise UserError(f"{unknown} and no regular expression ({error})") from error
    matches = (expression.search(name) for name in names)
    found = [match and "/".join(match.groups("") or [match[0]]) for match in matches]
    if not any(found):
        raise UserError(
            f"{unknown} and matches no image's path, such as {names[0]}; name a column, "
            "or give a pattern, as '^[^/]+' for the first folder"
        )
    return found


def number_groups(groups: Sequence[str | None], names: Sequence[str], problems: Problems) -> Tensor:
    """A number for each group. An image in none is a group of its own."""
    numbers: dict[str | int, int] = {}
    if alone := [name for name, group in zip(names, groups, strict=True) if not group]:
        problems.note("Images in no group, each of which may fall in any split", *alone)
    keys = (group or row for row, group in enumerate(groups))
    return torch.tensor([numbers.setdefault(key, len(numbers)) for key in keys])


def note_shared_groups(data: ImageSet, groups: Sequence[str | None], problems: Problems) -> None:
    """The splits that a data set brings are kept, but a user should hear that they leak."""
    splits: dict[str, set[Split]] = {}
    for split in Split:
        for row in data.scorable_rows(split).tolist():
            if group := groups[row]:
                splits.setdefault(group, set()).add(split)
    for group, found in splits.items():
        if len(found) > 1:
            problems.note(
                "Groups that the data's own splits divide, which flatters the scores",
                f"{group}: {', '.join(map(str, sorted(found)))}",
            )


def choose_groups(
    groups: Tensor, labels: Tensor, wanted: list[int], generator: torch.Generator
) -> Tensor:
    """Random groups with about ``wanted`` images of each class, and never a class's last."""
    numbers, sizes = groups.unique(return_counts=True)
    members = np.split(labels[groups.argsort()].numpy(), sizes.cumsum(0)[:-1].numpy())
    target = np.array(wanted)
    spare = np.maximum(np.bincount(labels.numpy(), minlength=len(target)) - 1, 0)

    def distance(counts: np.ndarray) -> float:
        # A class that is absent cannot be scored, which is worse than having too many of it.
        absent = (counts == 0) & (target > 0)
        return float((np.abs(counts - target) / np.maximum(spare, 1) + 0.5 * absent).sum())

    held = np.zeros_like(target)
    chosen: list[int] = []
    too_large: list[tuple[float, int]] = []
    for group in torch.randperm(len(numbers), generator=generator).tolist():
        counts = held + np.bincount(members[group], minlength=len(target))
        if (counts > spare).any():
            continue
        if distance(counts) < distance(held):
            held = counts
            chosen.append(group)
            if (held >= target).all():
                break
        elif not chosen:
            too_large.append((distance(counts), group))
    return numbers[chosen or [group for _, group in sorted(too_large)[:1]]]
