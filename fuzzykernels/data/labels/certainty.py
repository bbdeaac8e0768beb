"""From a record to splits and labels: certain images train with their class, others without."""

import re
from collections import defaultdict
from dataclasses import replace

import torch
from torch import Tensor

from fuzzykernels.data.image_set import UNKNOWN, ImageSet, Split
from fuzzykernels.data.labels.spellings import folded
from fuzzykernels.data.options import DataOptions
from fuzzykernels.data.problems import Problems
from fuzzykernels.data.record import CLUSTER, PEOPLE, Record

# Shares stored as float32 miss their value by up to 6e-8, and 0.9 must still reach 0.9.
_ROUNDING = 1e-7
_MOST_UNUSED = 1 / 3


def with_record(
    data: ImageSet, record: Record, options: DataOptions, problems: Problems
) -> ImageSet:
    """``data`` with the classes, splits and labels that a record gives, in place of its own."""
    votes = record.votes.counts(len(data.names), max(len(record.classes), 1))
    total, (most, top) = votes.sum(1, dtype=torch.float64), votes.max(1)
    truth = top.where((most > 0) & ((votes == most[:, None]).sum(1) == 1), UNKNOWN)
    certain = (truth != UNKNOWN) & (most >= total * (options.certain - _ROUNDING))
    numbers = {name: number for number, name in enumerate(record.classes)}
    guess, given = torch.full_like(top, UNKNOWN), torch.full_like(top, Split.TRAIN)
    leading, guessed, placed = top.numpy(), guess.numpy(), given.numpy()  # quicker to index
    known, is_sure = truth.numpy(), certain.numpy()
    for row, facts in record.facts.items():
        placed[row] = Split[facts.split.upper() or "TRAIN"]
        label = numbers.get(facts.label, UNKNOWN)
        if facts.source == PEOPLE:
            known[row], leading[row], is_sure[row] = label, label, True
        if facts.is_dubious and not (options.before_records and facts.is_by_machine):
            is_sure[row] = False
        # A reviewer who saw the image has overruled its votes, or has ruled their class out.
        is_overruled = facts.shown and is_sure[row] and label != known[row]
        if is_overruled or leading[row] in map(numbers.get, facts.strikes):
            known[row], leading[row], is_sure[row] = UNKNOWN, UNKNOWN, False
        # The classes of an `unlabeled` split are for scoring, and a model's label may echo them.
        if facts.is_by_machine and (placed[row] == Split.TRAIN or facts.source == CLUSTER):
            guessed[row] = label
    if options.before_records:
        guess.fill_(UNKNOWN)

    voted, is_open = total > 0, (given == Split.TRAIN) | (given == Split.UNLABELED)
    trains = voted if options.soft_labels else truth != UNKNOWN if options.fuzzy_labels else certain
    labels = guess.where(guess != UNKNOWN, top.where(trains & (given == Split.TRAIN), UNKNOWN))
    labels, is_guessed = labels.where(is_open, UNKNOWN), (guess != UNKNOWN) & is_open
    if (unused := total[~trains & ~is_guessed].sum()) > _MOST_UNUSED * total.sum():
        problems.note(
            f"{unused / total.sum():.0%} of the votes are left unused, as they are on images that "
            "people disagree on; --soft-labels trains on them all"
        )
    classes = record.classes if voted.any() or is_guessed.any() else ()
    _note_classes(classes, labels[labels != UNKNOWN], problems)
    answers = (given == Split.UNLABELED) & voted
    has_answers = bool(answers.any() and not (answers & is_guessed).any())
    data = replace(
        data,
        classes=classes,
        splits=given.where(~is_open, torch.where(labels != UNKNOWN, Split.TRAIN, Split.UNLABELED)),
        truth=truth,
        labels=labels,
        cast=record.votes if classes else None,
        fuzzy=voted & ~certain,
        facts=record.facts,
        scores_unlabelled=options.groups is None if options.before_records else has_answers,
    )
    return replace(data, learnt=data.where("learnt") & is_guessed.any())


def _note_classes(classes: tuple[str, ...], labels: Tensor, problems: Problems) -> None:
    if not classes:
        problems.note("No image has a vote, so all are unlabelled")
    counts = labels.bincount(minlength=len(classes))
    if empty := [name for name, count in zip(classes, counts, strict=True) if not count]:
        problems.note(
            "Classes with no certain image, which cannot be learnt; a lower --certain may help",
            *empty,
        )
    alike = defaultdict(list)
    for name in classes:
        alike[re.sub(r"^0+(?=\d)|(?<=\d)[.,]0+$|(?<=[^\W\d])[_-](?=\w)", "", folded(name))].append(
            repr(name)
        )
    for names in alike.values():
        if len(names) > 1:
            problems.note("Classes that look alike but are kept apart", " and ".join(names))
