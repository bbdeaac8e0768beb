"""Times both backends, case by case.

Arguments: "all" with their peers or "ours" without, and the losses if not all.
"""

import functools
import os
import sys
import traceback
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from fuzzykernels.bench import roofline
from fuzzykernels.bench.cases import LOSSES, Case
from fuzzykernels.bench.compare import Makers, compare_these, peer_makers
from tools.gpu_check.goals import AGAINST_COMPILE, GOALS, REHEARSED_GOALS, Goal
from tools.gpu_check.steps import BACKENDS
from tools.gpu_check.workers.common import DEVICE, REHEARSAL, journal, run_checks, serving
from tools.gpu_check.workers.doctor import describe

# For each case. Timing goes on for at least seven rounds, which with the peers is about a second.
_SECONDS = 0.1 if REHEARSAL else 0.4


def chosen_goals(losses: Sequence[str]) -> list[Goal]:
    if unknown := set(losses) - set(LOSSES):
        sys.exit(f"--loss has {sorted(unknown)}; choose from {', '.join(LOSSES)}")
    goals = REHEARSED_GOALS if REHEARSAL else GOALS
    return [goal for goal in goals if goal.loss in (losses or LOSSES)]


@functools.cache
def _limits() -> roofline.Roofline:
    return roofline.measure(DEVICE, _SECONDS)


def _time(goal: Goal, with_peers: bool) -> dict[str, Any]:
    def on_failure(contender: str, error: Exception) -> None:
        message = "".join(traceback.format_exception(error))
        journal().record(f"{goal.name}: {contender}", "failed", message)

    limits, case = _limits(), Case(goal.loss, goal.shape, DEVICE)
    makers: Makers = {name: functools.partial(case.fused, serving(name)) for name in BACKENDS}
    if with_peers and goal.against == AGAINST_COMPILE:
        makers |= peer_makers(case, compiled=True)
    row = compare_these(case, makers, limits, _SECONDS, on_failure)
    return row | {"roofline": limits.stored()}


def _forget_tuning() -> None:
    """torch.compile chose its launch settings on a busy GPU. To be fair to it, it chooses anew."""
    for choice in Path(os.environ["TORCHINDUCTOR_CACHE_DIR"]).rglob("*.best_config"):
        choice.unlink()


def main(contenders: str, *losses: str) -> None:
    if with_peers := contenders == "all":
        _forget_tuning()
    cases = {goal.name: functools.partial(_time, goal, with_peers) for goal in chosen_goals(losses)}
    run_checks({"machine": describe, **cases})


if __name__ == "__main__":
    main(*sys.argv[1:])
