"""Compiles a share of what the benchmarks time, so that they find it in the caches.

Arguments: "triton" or "peers", which share, of how many, any losses.
"""

import sys
from functools import partial

from fuzzykernels.bench.cases import Case
from fuzzykernels.bench.compare import peer_makers
from tools.gpu_check.goals import AGAINST_COMPILE, Goal
from tools.gpu_check.workers.benchmarks import chosen_goals
from tools.gpu_check.workers.common import DEVICE, run_checks, serving


def _compile_triton(goal: Goal) -> None:
    Case(goal.loss, goal.shape, DEVICE).fused(serving("triton"))()


def _compile_peers(goal: Goal) -> None:
    for name, make in peer_makers(Case(goal.loss, goal.shape, DEVICE), compiled=True).items():
        if name.startswith("compile"):
            make()()


def main(what: str, part: str, parts: str, *losses: str) -> None:
    goals, compile_one = chosen_goals(losses), _compile_triton
    if what == "peers":
        goals = [goal for goal in goals if goal.against == AGAINST_COMPILE]
        compile_one = _compile_peers
    # By loss, so that each share gets some of the losses with a joint, which take longest.
    share = sorted(goals, key=lambda goal: goal.loss)[int(part) :: int(parts)]
    run_checks({goal.name: partial(compile_one, goal) for goal in share})


if __name__ == "__main__":
    main(*sys.argv[1:])
