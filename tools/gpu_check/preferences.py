"""From timings to the table that ``backend="auto"`` reads."""

import math
from collections import Counter
from collections.abc import Sequence
from itertools import pairwise, product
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


def preferred(*rows: dict[str, Any]) -> str | None:
    """The backend with the smaller product of all wall and replay times, if both were timed.

    One table serves every type, and eager calls as well as graphs, since a graph must capture the
    kernels that its warm-up loaded. By the product, a backend may lose in one by less than it wins
    in another.
    """
    scores = dict.fromkeys(BACKENDS, 1.0)
    for row, replayed in product(rows, (False, True)):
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
    cases: dict[tuple[str, int], list[dict[str, Any]]] = {}
    for row in filter(preferred, rows):
        # A variant of a loss, such as consistency_loss-kl, has that loss's entry.
        cases.setdefault((row["loss"].partition("-")[0], math.prod(row["shape"])), []).append(row)
    winners: dict[str, list[tuple[int, str]]] = {}
    for (loss, size), timed in cases.items():
        winners.setdefault(loss, []).append((size, str(preferred(*timed))))
    if not winners:
        return None
    wins = Counter(backend for each in winners.values() for _, backend in each)
    default = max(BACKENDS, key=lambda name: wins[name])
    ranges = {loss: _ranges(sorted(each)) for loss, each in winners.items()}
    exceptions = {
        loss: each for loss, each in ranges.items() if len(each) > 1 or each[0][1] != default
    }
    return {"format": _FORMAT, "measured_on": measured_on, "default": default, "losses": exceptions}
