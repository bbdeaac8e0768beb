"""What one round hands on to the next, so that no score rests on a label that was learnt."""

from dataclasses import replace

import torch
from torch import Tensor

from fuzzykernels.data.image_set import UNKNOWN, ImageSet, Split
from fuzzykernels.data.record import NO_FACTS, PEOPLE, YES, Facts
from fuzzykernels.data.splits import scored_split

# For each image: the hash of its pixels, its name and its group.
Identities = list[list[str]]


def has_learnt(data: ImageSet) -> Tensor:
    """A mask of the images whose labels or votes a round on ``data`` may draw on."""
    is_disputed = data.within(Split.UNLABELED) & data.fuzzy
    is_disputed &= scored_split(data) != Split.UNLABELED
    is_known = (data.truth != UNKNOWN) | data.fuzzy | (data.labels != UNKNOWN)
    return data.learnt | is_disputed | (data.within(Split.TRAIN, Split.VAL) & is_known)


def _answers(data: ImageSet) -> Tensor:
    """A mask of the unlabelled images whose class is there to be scored."""
    return data.within(Split.UNLABELED) & (data.truth != UNKNOWN) & ~data.fuzzy


def identities(data: ImageSet, images: Tensor) -> Identities:
    """Of the images of a mask."""
    return [
        [data.images.hashes[row].hex(), data.names[row], data.facts.get(row, NO_FACTS).group]
        for row in images.nonzero().flatten().tolist()
    ]


def after(data: ImageSet, learnt: Identities, held: dict[Split, Identities]) -> ImageSet:
    """``data`` for a model that has ``learnt`` some images, and had others ``held`` out.

    An image is known by its pixels, and where those are gone by its path or its file's name.
    """
    rows = {name.rpartition("/")[2]: row for row, name in enumerate(data.names)}
    rows |= {name: row for row, name in enumerate(data.names)}
    rows |= {each.hex(): row for row, each in enumerate(data.images.hashes)}
    groups = {each.group: row for row, each in data.facts.items() if each.group}

    def found(images: Identities) -> Tensor:
        places = {groups.get(group) for _, _, group in images}
        for content, name, _ in images:
            places.add(rows.get(content, rows.get(name, rows.get(name.rpartition("/")[2]))))
        return data.beside(torch.tensor(list(places - {None})).long())

    is_open = data.within(Split.TRAIN) | (data.within(Split.UNLABELED) & ~_answers(data))
    data = replace(data, learnt=data.learnt | found(learnt), inherited=learnt)
    for split, images in held.items():
        has_val, is_scored = len(data.scorable_rows(Split.VAL)), scored_split(data) is not None
        if not (has_val if split == Split.VAL else is_scored):
            is_held = found(images) & is_open
            data = data.moved(is_held if split == Split.VAL else is_held & ~data.learnt, split)
    return data


def handed_on(data: ImageSet) -> list[Facts]:
    """Each image's facts, with its split, whether it is learnt, and any sure label.

    Classes that are there to be scored stay among the votes alone.
    """
    columns = data.splits, data.truth, data.fuzzy, has_learnt(data), _answers(data)
    found = []
    for row, cells in enumerate(zip(*(each.tolist() for each in columns), strict=True)):
        number, truth, is_fuzzy, is_learnt, is_answer = cells
        split, facts = Split(number), data.facts.get(row, NO_FACTS)
        if is_answer or split in (Split.VAL, Split.TEST, Split.HOLDOUT):
            facts = facts._replace(split=str(split))
        is_said = truth != UNKNOWN and (facts.is_dubious or not is_fuzzy)
        if is_said and not facts.label and facts.split not in ("test", "unlabeled"):
            facts = facts._replace(label=data.classes[truth], source=PEOPLE)
        found.append(facts._replace(learnt=YES * is_learnt))
    return found
