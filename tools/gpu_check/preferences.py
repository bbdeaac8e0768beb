"""From timings to the table that ``backend="auto"`` reads."""

import math
from collections import Counter
from collections.abc import Sequence
from itertools import pairwise
from typing import Any

from tools.gpu_check.steps import BACKENDS

_FORMAT = 1


def faster(row: dict[str, Any]) -> str | None:
    """The backend with the shortest wall time in a benchmark, of those that were timed."""
    timed = [name for name in BACKENDS if name in row["contenders"]]
    return min(timed, key=lambda name: row["contenders"][name]["median_us"], default=None)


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
        if set(BACKENDS) <= row["contenders"].keys():
            winners.setdefault(row["loss"], []).append((math.prod(row["shape"]), str(faster(row))))
    if not winners:
        return None
    wins = Counter(backend for each in winners.values() for _, backend in each)
    return {
        "format": _FORMAT,
        "measured_on": measured_on,
        "default": max(BACKENDS, key=lambda name: wins[name]),
        "losses": {loss: _ranges(sorted(each)) for loss, each in winners.items()},
    }
