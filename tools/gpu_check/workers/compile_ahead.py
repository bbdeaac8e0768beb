"""Compiles a share of what a step times, so that it finds the kernels in the caches.

Arguments: that step, which share, of how many, and the losses if not all.
"""

import sys
from functools import partial

from tools.gpu_check.goals import Goal
from tools.gpu_check.workers.benchmarks import chosen_goals, contenders
from tools.gpu_check.workers.common import run_checks, share_of


def _compile(step: str, goal: Goal) -> None:
    _, makers = contenders(step, goal)
    # Ours last, so that a fault in it leaves its peers compiled.
    for name in [*(name for name in makers if name.startswith("compile")), "triton"]:
        makers[name]()()


def main(step: str, share: str, shares: str, *losses: str) -> None:
    checks = {goal.name: partial(_compile, step, goal) for goal in chosen_goals(step, losses)}
    run_checks(share_of(checks, share, shares))


if __name__ == "__main__":
    main(*sys.argv[1:])
