"""From timings to the table that ``backend="auto"`` reads."""

import math
from collections import Counter
from collections.abc import Sequence
from itertools import pairwise
from typing import Any

from tools.gpu_check.steps import BACKENDS

_FORMAT = 1


def microseconds(row: dict[str, Any], contender: str, replayed: bool = False) -> float | None:
    """A contender's median wall time in a benchmark, or that of its graph's replay."""
    timing = row["contenders"].get(f"{contender}, graph replay" if replayed else contender)
    return timing and timing["median_us"]


def faster(row: dict[str, Any], replayed: bool = False) -> str | None:
    """The backend with the shortest time in a benchmark, of those that were timed."""
    times = {name: time for name in BACKENDS if (time := microseconds(row, name, replayed))}
    return min(times, key=times.__getitem__, default=None)


def preferred(row: dict[str, Any]) -> str | None:
    """The backend with the smaller product of wall and replay time, if both were timed.

    One table serves eager calls and graphs, since a graph must capture the kernels that its
    warm-up loaded. By the product, a backend may lose in one by less than it wins in the other.
    """
    scores = dict.fromkeys(BACKENDS, 1.0)
    for replayed in (False, True):
        times = {name: time for name in BACKENDS if (time := microseconds(row, name, replayed))}
        if times.keys() == scores.keys():
            scores = {name: scores[name] * times[name] for name in scores}
        elif not replayed:
            return None
    return min(scores, key=scores.__getitem__)


def _ranges(winners: list[tuple[int, str]]) -> list[list[Any]]:
    """The winner changes halfway between two sizes, on a logarithmic scale."""
    changes = [
        [math.isqrt(size * next_size), backend]
        for (size, backend), (next_size, next_backend) in pairwise(winners)
        if backend != next_backend
    ]
    return [*changes, list(winners[-1])]


def derive(rows: Sequence[dict[str, Any]], measured_on: str | None) -> dict[str, Any] | None:
    """What fuzzykernels/backends/preferences.json holds, or None if no case timed both backends."""
    winners: dict[str, list[tuple[int, str]]] = {}
    for row in rows:
        if backend := preferred(row):
            winners.setdefault(row["loss"], []).append((math.prod(row["shape"]), backend))
    if not winners:
        return None
    wins = Counter(backend for each in winners.values() for _, backend in each)
    return {
        "format": _FORMAT,
        "measured_on": measured_on,
        "default": max(BACKENDS, key=lambda name: wins[name]),
        "losses": {loss: _ranges(sorted(each)) for loss, each in winners.items()},
    }
