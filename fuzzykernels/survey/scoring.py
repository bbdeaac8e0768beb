"""The ``score`` command: a run's scores on its collection, from random checks."""

from pathlib import Path
from typing import Any

import numpy as np

from fuzzykernels.scores import share_interval
from fuzzykernels.survey.checks import Checks, read_checks
from fuzzykernels.survey.collection import Collection
from fuzzykernels.survey.posterior import Posterior

_DRAWS = 1000


def score_run(run: Path, checked: Path, reading: dict[str, Any]) -> dict[str, Any]:
    """The work of ``fuzzykernels.survey.score``."""
    collection = Collection.of_run(run)
    one_group = np.zeros(len(collection.names), int)
    return scores_from(collection, read_checks(collection, checked, reading, one_group))


def scores_from(collection: Collection, checks: Checks) -> dict[str, Any]:
    """Of the images whose labels the run has not learnt."""
    posterior = Posterior(
        collection, checks, np.zeros(len(collection.names), int), ~collection.is_learnt
    )
    classes, guesses = collection.record.classes, collection.predicted[checks.rows]
    known, total = len(classes), len(checks.rows)
    settled = np.zeros((known, len(checks.classes)))
    np.add.at(settled, (guesses, checks.labels), 1)
    to_classes = np.eye(known)[posterior.predicted].T
    claimed = settled.sum(1) + to_classes @ posterior.unchecked
    tables = (settled + to_classes @ posterior.by_stratum() for _ in range(_DRAWS))
    hits, true = np.array([(each.diagonal(), each.sum(0)[:known]) for each in tables]).swapaxes(
        0, 1
    )
    with np.errstate(invalid="ignore"):  # A class with no image has no score.
        precision, recall, f1 = hits / claimed, hits / true, 2 * hits / (claimed + true)

    shares = {
        "accuracy": (guesses == checks.labels).sum(),
        "unknown": (checks.labels >= known).sum(),
    }
    overall = _summary(macro_f1=np.nanmean(f1, 1))
    overall["intervals"] |= {name: share_interval(each, total) for name, each in shares.items()}
    return {
        "checks": total,
        "images": int(claimed.sum()),
        **{name: 100 * int(each) / total for name, each in shares.items()},
        **overall,
        "classes": {
            name: {
                "checks": int(settled[:, at].sum()),
                **_summary(precision=precision[:, at], recall=recall[:, at]),
            }
            for at, name in enumerate(classes)
        },
        "new_classes": {
            name: int(each)
            for name, each in zip(checks.classes[known:], settled.sum(0)[known:], strict=True)
            if each
        },
    }


def _summary(**draws: np.ndarray) -> dict[str, Any]:
    """Each figure's mean in percent and its ``intervals``, or None where it is not defined."""
    found: dict[str, Any] = {"intervals": dict.fromkeys(draws), **dict.fromkeys(draws)}
    for name, values in draws.items():
        if len(values := 100 * values[~np.isnan(values)]):
            found[name] = float(values.mean())
            found["intervals"][name] = np.percentile(values, [2.5, 97.5]).tolist()
    return found
