"""Compiles a share of the benchmarks' peers. Arguments: which share, of how many, any losses."""

import sys
from functools import partial

from fuzzykernels.bench.cases import Case
from fuzzykernels.bench.compare import peer_makers
from tools.gpu_check.goals import AGAINST_COMPILE, Goal
from tools.gpu_check.workers.benchmarks import chosen_goals
from tools.gpu_check.workers.common import DEVICE, run_checks


def _compile(goal: Goal) -> None:
    for name, make in peer_makers(Case(goal.loss, goal.shape, DEVICE), compiled=True).items():
        if name.startswith("compile"):
            make()()


def main(part: str, parts: str, *losses: str) -> None:
    goals = [goal for goal in chosen_goals(losses) if goal.against == AGAINST_COMPILE]
    run_checks({goal.name: partial(_compile, goal) for goal in goals[int(part) :: int(parts)]})


if __name__ == "__main__":
    main(*sys.argv[1:])
