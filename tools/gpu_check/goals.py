"""The speeds that the GPU kernels aim for, and whether a benchmark reached its own."""

import math
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any

from tools.gpu_check.preferences import faster, microseconds

AGAINST_COMPILE, AGAINST_COPY = "compile", "copy"
# From so many elements, a case is bound by the GPU and not by the host, so its type matters.
_LARGE = 2**20
# Against torch.compile, for a case with no goal of its own: pixels, and target distributions.
_USUAL_RATIO = 2


@dataclass(frozen=True)
class Goal:
    """A case, and the least ratio of its speed to torch.compile's or to a plain copy's."""

    loss: str
    shape: tuple[int, ...]
    against: str
    ratio: float
    dtype: str = "float32"

    @property
    def name(self) -> str:
        return f"{self.loss} {'×'.join(map(str, self.shape))} {self.dtype}"


def _in_bfloat16_too(goal: Goal) -> bool:
    # A case's bytes are counted in one type, and a moving average is always written in float32.
    is_miscounted = goal.loss == "ema_update" and goal.against == AGAINST_COPY
    return math.prod(goal.shape) >= _LARGE and not is_miscounted


def _own_goals() -> list[Goal]:
    with_joint = ("overclustering_loss", "mutual_information_loss", "classification_loss")
    with_heads = (*with_joint, "inverse_cross_entropy")
    without_heads = ("TemporalEnsemble", "temporal_ensembling_loss", "ema_update")
    groups: list[tuple[Sequence[str], tuple[int, ...], str, float]] = [
        (with_heads, (130, 5, 10), AGAINST_COMPILE, 3),
        (without_heads, (100, 10), AGAINST_COMPILE, 3),
        # Each input is 280 MB or more in float32, far beyond the L2 cache.
        (["inverse_cross_entropy"], (210_000, 5, 70), AGAINST_COPY, 0.8),
        (["temporal_ensembling_loss", "ema_update"], (70_000, 1000), AGAINST_COPY, 0.8),
        (with_heads, (8192, 5, 70), AGAINST_COMPILE, 1.5),
        (without_heads, (4096, 1000), AGAINST_COMPILE, 1.5),
        (with_heads, (390, 5, 60), AGAINST_COMPILE, 3),
        (with_heads, (4096, 1, 1000), AGAINST_COMPILE, 1.5),
        # Its time goes to the same products, and its gain is memory.
        (["linear_distillation_loss"], (640, 256, 65_536), AGAINST_COMPILE, 1),
        (["linear_distillation_loss"], (2457, 384, 131_072), AGAINST_COMPILE, 1),
    ]
    return [Goal(loss, *group[1:]) for group in groups for loss in group[0]]


def all_goals(cases: Iterable[tuple[str, tuple[int, ...]]]) -> list[Goal]:
    """With the benchmark's cases. A run that is cut short has seen every shape in float32."""
    goals = _own_goals()
    own = {(goal.loss, goal.shape) for goal in goals}
    goals += [Goal(*case, AGAINST_COMPILE, _USUAL_RATIO) for case in cases if case not in own]
    return goals + [replace(goal, dtype="bfloat16") for goal in goals if _in_bfloat16_too(goal)]


def named(names: Iterable[str], rehearsal: bool) -> list[Goal]:
    """The goals among a step's checks, found without loading the package."""
    names = list(names)
    found = filter(None, (re.fullmatch(r"(\S+) ([\d×]+) float32", name) for name in names))
    cases = [(each[1], tuple(map(int, each[2].split("×")))) for each in found]
    return [
        goal for goal in (REHEARSED_GOALS if rehearsal else all_goals(cases)) if goal.name in names
    ]


REHEARSED_GOALS = [
    Goal("TemporalEnsemble", (100, 10), AGAINST_COMPILE, 3),
    Goal("inverse_cross_entropy", (500, 5, 70), AGAINST_COPY, 0.8),
    Goal("mutual_information_loss", (390, 5, 60), AGAINST_COMPILE, 3, "bfloat16"),
]


def verdict(is_met: bool | None) -> str:
    return "not measured" if is_met is None else "met" if is_met else "missed"


def _judge_times(goal: Goal, row: dict[str, Any] | None, replayed: bool) -> dict[str, Any]:
    backend, reached = faster(row, replayed) if row else None, None
    if row and backend and (ours := microseconds(row, backend, replayed)):
        if goal.against == AGAINST_COPY:
            reached = row["two_pass_bytes"] / (1e3 * ours) / row["roofline"]["copy_gb_per_s"]
        elif theirs := microseconds(row, "compile", replayed):
            reached = theirs / ours
    return {
        "backend": backend,
        "reached": reached and round(reached, 3),
        "verdict": verdict(None if reached is None else reached >= goal.ratio),
    }


def judge(goal: Goal, row: dict[str, Any] | None) -> dict[str, Any]:
    """The faster backend's ratio in a benchmark's row, by wall time and as a graph's replay."""
    return {
        "case": goal.name,
        "against": goal.against,
        "goal": goal.ratio,
        **_judge_times(goal, row, replayed=False),
        "graph_replay": _judge_times(goal, row, replayed=True),
    }
