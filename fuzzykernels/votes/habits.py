"""How annotators and classes fare against the consensus, in counts that anyone can repeat."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy.stats import binom

from fuzzykernels.data.image_set import UNKNOWN
from fuzzykernels.data.record import ANONYMOUS
from fuzzykernels.scores import share_interval
from fuzzykernels.tables import counted
from fuzzykernels.votes.findings import Findings

ENOUGH_VOTES = 5  # to judge an annotator
_LEAST_GAP, _MOST_CHANCE = 0.1, 0.05  # below the others' accuracy, and that it is by chance
_HABITS, _LEAST_MISTAKES, _MOST_NAMED = 3, 2, 10

_Cells = Counter[tuple[int, int]]  # votes, by the consensus and by the class that they name


def tallies(found: Findings) -> dict[str, _Cells]:
    """Each annotator's votes."""
    votes, by_name = found.people, dict[str, _Cells]()
    columns = votes.voters, found.label()[votes.rows], votes.labels, votes.weights
    for voter, true, voted, weight in zip(*(each.tolist() for each in columns), strict=True):
        by_name.setdefault(votes.annotators[voter], Counter())[true, voted] += weight
    return by_name


def annotators(by_name: dict[str, _Cells], classes: Sequence[str]) -> list[dict[str, Any]]:
    """The named ones: the careless, and then the least accurate of those with enough votes.

    ``chance`` bounds the probability that any of so many people would score so low, were they as
    accurate as the others (a binomial test, with Bonferroni's correction).
    """
    named = {name: cells for name, cells in by_name.items() if name != ANONYMOUS}
    cast = np.array([cells.total() for cells in named.values()], float)
    hits = np.array(
        [sum(n for (a, b), n in cells.items() if a == b) for cells in named.values()], float
    )
    rest = cast.sum() - cast
    others = np.where(rest > 0, hits.sum() - hits, hits) / np.where(rest > 0, rest, cast)
    chances = np.minimum(len(named) * binom.cdf(hits.round(), cast.round(), others.clip(0, 1)), 1)
    found = []
    for (name, cells), *each in zip(named.items(), cast, hits, others, chances, strict=True):
        votes, right, usual, chance = map(float, each)
        is_far = votes >= ENOUGH_VOTES and right / votes <= usual - _LEAST_GAP
        low, high = share_interval(right, votes)
        found.append(
            {"annotator": name, "votes": round(votes), "accuracy": right / votes}
            | {"low": low / 100, "high": high / 100, "usual_confusions": _habits(cells, classes)}
            | {"others": usual, "chance": chance, "careless": is_far and chance < _MOST_CHANCE}
        )
    return sorted(
        found, key=lambda a: (not a["careless"], a["votes"] < ENOUGH_VOTES, a["accuracy"])
    )


def _habits(cells: _Cells, classes: Sequence[str]) -> str:
    usual = [
        f"{classes[true]} as {classes[voted]} ({count:g})"
        for (true, voted), count in cells.most_common()
        if true not in (voted, UNKNOWN) and count >= _LEAST_MISTAKES
    ]
    return "; ".join(
        usual[:_HABITS] + [f"and {len(usual) - _HABITS} more"] * (len(usual) > _HABITS)
    )


def confusions(by_name: dict[str, _Cells], classes: Sequence[str]) -> list[dict[str, Any]]:
    """Pairs of classes, by the share of the votes on either that went to the other."""
    cast, swapped = Counter[int](), Counter[tuple[int, ...]]()
    for (true, voted), count in (each for cells in by_name.values() for each in cells.items()):
        cast[true] += count
        if true not in (voted, UNKNOWN):
            swapped[tuple(sorted((true, voted)))] += count
    found: list[dict[str, Any]] = [
        {"class": classes[one], "other_class": classes[other], "share": count / votes}
        | {"swapped": round(count), "votes": round(votes)}
        for (one, other), count in sorted(swapped.items())
        if count >= _LEAST_MISTAKES and (votes := cast[one] + cast[other])
    ]
    return sorted(found, key=lambda each: -each["share"])


def carelessness(rows: list[dict[str, Any]]) -> list[str]:
    """Who is careless among the rows of ``annotators`` and how sure that is, in sentences."""
    careless = [each for each in rows if each["careless"]]
    lines = [
        "{annotator} seems careless: {accuracy:.0%} of their {votes:,} votes equal the consensus "
        "({low:.0%} to {high:.0%}), against {others:.0%} of the others'. ".format(**each)
        + "The chance of so low a score by bad luck is under "
        + next(f"{100 * top:g}%." for top in (0.001, 0.01, _MOST_CHANCE) if each["chance"] < top)
        for each in careless[:_MOST_NAMED]
    ]
    if more := len(careless[_MOST_NAMED:]):
        lines.append(f"The same holds for {counted(more, 'more annotator')}.")
    if len(rows) < 2:
        lines.append("Nobody can be called careless, as the labels do not name two annotators.")
    elif not careless:
        lines.append(
            f"Nobody seems careless: none is {100 * _LEAST_GAP:.0f} points less accurate than the "
            "others, beyond what bad luck explains."
        )
    if few := sum(each["votes"] < ENOUGH_VOTES for each in rows):
        lines.append(
            f"With under {ENOUGH_VOTES} votes, {counted(few, 'annotator')} cannot be judged."
        )
    return lines
