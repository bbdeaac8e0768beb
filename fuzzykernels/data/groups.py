"""Images that belong together, as copies or those of one patient, and must share a split."""

import re
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import torch
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components
from torch import Tensor

from fuzzykernels.data.image_set import ImageSet
from fuzzykernels.data.problems import Problems
from fuzzykernels.data.record import NO_FACTS
from fuzzykernels.errors import UserError


def groups_in_paths(pattern: str, names: Sequence[str]) -> list[str]:
    """What ``pattern``'s parentheses match in each name, or the whole match if it has none."""
    unknown = f"--groups is {pattern!r}, which is no column of a label file"
    try:
        expression = re.compile(pattern)
    except re.error as error:
        raise UserError(f"{unknown} and no regular expression ({error})") from error
    matches = (expression.search(name) for name in names)
    found = ["/".join(match.groups("") or [match[0]]) if match else "" for match in matches]
    if not any(found):
        raise UserError(
            f"{unknown} and matches no image's path, such as {names[0]}; name a column, "
            "or give a pattern, as '^[^/]+' for the first folder"
        )
    return found


def with_groups(data: ImageSet, problems: Problems) -> ImageSet:
    """Number the images so that copies and groups share a number, unless each stands alone."""
    count = len(data.names)
    named = [data.facts.get(row, NO_FACTS).group for row in range(count)]
    alone = [name for name, group in zip(data.names, named, strict=True) if not group]
    if 0 < len(alone) < count:
        problems.note("Images in no group, each of which may fall in any split", *alone)
    first: dict[object, int] = {}
    links = [first.setdefault(group, row) if group else row for row, group in enumerate(named)]
    if not data.before_records:
        links += [first.setdefault(each, row) for row, each in enumerate(data.images.hashes)]
    pairs = coo_array((np.ones(len(links)), (np.arange(len(links)) % count, links)), (count, count))
    sides, numbers = connected_components(pairs, directed=False)
    is_apart = sides == len(alone) == count
    return replace(data, groups=None if is_apart else torch.from_numpy(numbers).long())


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
