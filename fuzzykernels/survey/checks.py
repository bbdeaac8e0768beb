"""A person's checks of a run's predictions, if they can stand for the images that are unchecked."""

from collections import Counter, defaultdict
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from scipy import stats

from fuzzykernels.data.labels.spellings import folded
from fuzzykernels.data.options import DataOptions
from fuzzykernels.data.record import PEOPLE, Record
from fuzzykernels.errors import UserError
from fuzzykernels.options import given_values
from fuzzykernels.survey.collection import Collection, read_beside

NO_CLASS = "unknown"
_FEWEST = 20
_IMPLAUSIBLE = 2e-5  # A random sample fails one of the tests less than once in 5,000.
_DRAW_AGAIN = "draw them with `select --random`, and give every row a class"


class Checks(NamedTuple):
    """``classes`` are the run's, then any that only the checks have, and last ``NO_CLASS``."""

    rows: np.ndarray
    labels: np.ndarray
    classes: tuple[str, ...]


def read_checks(
    collection: Collection, path: Path, reading: dict[str, Any], groups: np.ndarray
) -> Checks:
    """Refuses checks that the run has learnt, or that are no random sample within ``groups``."""
    if not path.is_file():
        raise UserError(f"--checked is {str(path)!r}, which is no file")
    options = DataOptions(**given_values(reading), labels=str(path))
    record = read_beside(collection.names, collection.source, options)
    voted = _top_votes(record, collection.names)
    rows, own = np.array(list(voted), int), collection.record.classes
    spellings = {folded(name): name for name in (NO_CLASS, *own)} | {name: name for name in own}
    given = [spellings.get(name) or spellings.get(folded(name), name) for name in voted.values()]
    classes = tuple(dict.fromkeys((*own, *sorted(set(given) - {NO_CLASS}), NO_CLASS)))
    checked = {collection.names[row] for row in rows}
    if (unclear := checked & collection.reused) and checked <= set(collection.record.names):
        raise UserError(
            f"{path} may be of the run's images or of these, as both have one called "
            f"{min(unclear)}; give IMAGES a folder in which the new ones have paths of their own"
        )
    if learnt := [collection.names[row] for row in rows[collection.is_learnt[rows]]]:
        raise UserError(
            f"the run has learnt from {len(learnt):,} of the {len(rows):,} checked images, which "
            f"would flatter it: {', '.join(learnt[:20])}{', ...' * (len(learnt) > 20)}. Delete "
            "those rows, or draw new checks with `select --random --labels`"
        )
    if len(rows) < _FEWEST:
        raise UserError(
            f"{path} has {len(rows)} checked images, and {_FEWEST} are the fewest; {_DRAW_AGAIN}"
        )
    if flaw := _why_not_random(collection, rows, groups):
        raise UserError(f"{path} is no random sample of the images: {flaw}; {_DRAW_AGAIN}")
    if not set(given) & set(own):
        raise UserError(
            f"no label of {path}, such as {given[0]!r}, is a class of the run, such as {own[0]!r}"
        )
    return Checks(rows, np.array([classes.index(name) for name in given]), classes)


def _top_votes(record: Record, names: tuple[str, ...]) -> dict[int, str]:
    """The class of each image that people gave one."""
    votes, tallies = record.votes, defaultdict[int, Counter[str]](Counter)
    columns = (each.tolist() for each in (votes.rows, votes.labels, votes.weights))
    for row, label, weight in zip(*columns, strict=True):
        tallies[row][record.classes[label]] += weight
    for row, facts in record.facts.items():
        if facts.source == PEOPLE and facts.label:  # A typed label stands in front of the votes.
            tallies[row] = Counter([facts.label])
    leading = {row: tally.most_common(2) for row, tally in sorted(tallies.items())}
    if tied := [row for row, two in leading.items() if len(two) > 1 and two[0][1] == two[1][1]]:
        raise UserError(
            f"{len(tied):,} checked images, such as {names[tied[0]]}, have tied votes; settle "
            "them, since leaving the hard ones out would flatter the run"
        )
    return {row: two[0][0] for row, two in leading.items()}


def _why_not_random(collection: Collection, rows: np.ndarray, groups: np.ndarray) -> str | None:
    """Within its group, a random image's rank by anything is uniform, and so is its class."""
    pool = np.random.default_rng(0).permutation((~collection.is_learnt).nonzero()[0])  # breaks ties
    sizes = np.bincount(groups[pool], minlength=groups.max() + 1)
    by_path = sorted(range(len(groups)), key=collection.names.__getitem__)
    for flaw, values in {
        "they lie together, by their paths": np.argsort(by_path),
        "they lie together in the table of predictions": np.arange(len(groups)),
        "the run's confidence in them is unusual": collection.confidence,
        "their novelty is unusual": collection.novelty,
    }.items():
        order, ranks = pool[np.lexsort((values[pool], groups[pool]))], np.zeros(len(groups))
        ranks[order] = np.arange(len(order)) - (sizes.cumsum() - sizes)[groups[order]]
        shares = (ranks[rows] + 0.5) / sizes[groups[rows]]
        shift = abs(shares.mean() - 0.5) * (12 * len(rows)) ** 0.5
        if min(stats.kstest(shares, "uniform").pvalue, 2 * stats.norm.sf(shift)) < _IMPLAUSIBLE:
            return flaw
    chances = (np.bincount(groups[rows], minlength=len(sizes)) / sizes.clip(1))[groups[pool]]
    count = len(collection.record.classes)
    expected = np.bincount(collection.predicted[pool], chances, count)
    seen = np.bincount(collection.predicted[rows], minlength=count)
    cells = np.where(expected >= 5, np.arange(count), count)  # Small classes are tested together.
    expected, seen = np.bincount(cells, expected), np.bincount(cells, seen)
    expected, seen = expected[expected >= 2], seen[expected >= 2]
    distance = ((seen - expected) ** 2 / expected).sum()
    if len(seen) > 1 and stats.chi2.sf(distance, len(seen) - 1) < _IMPLAUSIBLE / 10:
        return "the predicted classes have other shares among them than in the collection"
    return None
