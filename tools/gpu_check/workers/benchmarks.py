"""Times both backends beside their peers. Arguments: the step, and the losses if not all.

``kernels`` has every case beside torch.compile. ``benchmarks`` has float32 beside every peer.
"""

import functools
import os
import sys
import traceback
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import Any

import torch

from fuzzykernels.bench import timing
from fuzzykernels.bench.cases import LOSSES, Case
from fuzzykernels.bench.compare import Makers, compare_these, peer_makers
from tools.gpu_check.goals import AGAINST_COMPILE, REHEARSED_GOALS, Goal, all_goals
from tools.gpu_check.journal import Journal
from tools.gpu_check.steps import BACKENDS
from tools.gpu_check.workers.common import DEVICE, REHEARSAL, journal, run_checks, serving
from tools.gpu_check.workers.doctor import describe

# For each case. Timing goes on for at least seven rounds, of 10 ms for each contender.
_SECONDS = 0.1 if REHEARSAL else 0.4
GOALS = all_goals((name, shape) for name, loss in LOSSES.items() for shape in loss.shapes)


def chosen_goals(step: str, losses: Sequence[str]) -> list[Goal]:
    if unknown := set(losses) - set(LOSSES):
        sys.exit(f"--loss has {sorted(unknown)}; choose from {', '.join(LOSSES)}")
    return [
        goal
        for goal in (REHEARSED_GOALS if REHEARSAL else GOALS)
        if goal.loss in (losses or LOSSES) and (step == "kernels" or goal.dtype == "float32")
    ]


def contenders(step: str, goal: Goal) -> tuple[Case, Makers]:
    """A goal's case, and what the step times on it."""
    if REHEARSAL:  # Inductor's C++ takes half a minute, and is not what a GPU would run.
        torch.compiler.set_stance(force_backend="aot_eager")
    case = Case(goal.loss, goal.shape, DEVICE, getattr(torch, goal.dtype))
    served = [name for name in BACKENDS if case.loss.is_served_by(serving(name))]
    makers: Makers = {name: functools.partial(case.fused, serving(name)) for name in served}
    if goal.against == AGAINST_COMPILE:
        peers = peer_makers(case, compiled=True)
        makers |= {"compile": peers["compile"]} if step == "kernels" else peers
    return case, makers


@functools.cache
def _limits() -> timing.Roofline:
    return timing.measure_roofline(DEVICE, _SECONDS)


def _time(step: str, goal: Goal, compiled: Collection[str]) -> dict[str, Any]:
    def on_failure(contender: str, error: Exception) -> None:
        message = "".join(traceback.format_exception(error))
        journal().record(f"{goal.name}: {contender}", "failed", message)

    limits, (case, makers) = _limits(), contenders(step, goal)
    if goal.name not in compiled:  # Compiling it now would take the time of several later cases.
        makers = {name: make for name, make in makers.items() if not name.startswith("compile")}
    row = compare_these(case, makers, limits, _SECONDS, on_failure)
    return row | {"roofline": limits.stored()}


def _forget_tuning() -> None:
    """torch.compile chose its launch settings on a busy GPU. To be fair to it, it chooses anew."""
    for choice in Path(os.environ["TORCHINDUCTOR_CACHE_DIR"]).rglob("*.best_config"):
        choice.unlink()


def main(step: str, *losses: str) -> None:
    _forget_tuning()
    ahead = Journal.of(f"compile-{step}", journal().path.parent).read().values()
    compiled = {check.name for check in ahead if check.outcome != "unfinished"}
    cases = {
        goal.name: functools.partial(_time, step, goal, compiled)
        for goal in chosen_goals(step, losses)
    }
    run_checks({"machine": describe, **cases})


if __name__ == "__main__":
    main(*sys.argv[1:])
