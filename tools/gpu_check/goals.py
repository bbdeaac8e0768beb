"""The speeds that the GPU kernels aim for, and whether a benchmark reached its own."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from tools.gpu_check.preferences import faster, microseconds

AGAINST_COMPILE, AGAINST_COPY = "compile", "copy"
# Temporal ensembling on MNIST, as published, on an H100.
ENSEMBLING_CHECK, ENSEMBLING_EPOCHS, ENSEMBLING_SECONDS = "temporal-ensembling", 300, 60
FOC_MACRO_F1 = 90

_CONSISTENCY, _PER_SHIFT = ("", "-kl", "-pseudo_label"), "mutual_information_loss-per_shift"


@dataclass(frozen=True)
class Goal:
    """A case, and the least ratio of its speed to torch.compile's or to a plain copy's."""

    loss: str
    shape: tuple[int, ...]
    against: str
    ratio: float

    @property
    def name(self) -> str:
        return f"{self.loss} {'×'.join(map(str, self.shape))}"


def _all_goals() -> list[Goal]:
    with_joint = ("overclustering_loss", "mutual_information_loss", "classification_loss")
    with_heads = (*with_joint, "inverse_cross_entropy")
    without_heads = ("TemporalEnsemble", "temporal_ensembling_loss", "ema_update")
    with_targets = ("soft_cross_entropy", *(f"consistency_loss{kind}" for kind in _CONSISTENCY))
    over_pixels = ("mutual_information_loss", "mutual_information_loss-radius")
    groups: list[tuple[Sequence[str], tuple[int, ...], str, float]] = [
        (with_heads, (130, 5, 10), AGAINST_COMPILE, 3),
        (without_heads, (100, 10), AGAINST_COMPILE, 3),
        # Each input is 280 MB or more.
        (["inverse_cross_entropy"], (210_000, 5, 70), AGAINST_COPY, 0.8),
        (["temporal_ensembling_loss", "ema_update"], (70_000, 1000), AGAINST_COPY, 0.8),
        (with_heads, (8192, 5, 70), AGAINST_COMPILE, 1.5),
        (without_heads, (4096, 1000), AGAINST_COMPILE, 1.5),
        (with_heads, (390, 5, 60), AGAINST_COMPILE, 3),
        (with_heads, (4096, 1, 1000), AGAINST_COMPILE, 1.5),
        ([*with_joint, over_pixels[1], _PER_SHIFT], (8, 15, 128, 128), AGAINST_COMPILE, 2),
        (with_targets, (448, 100), AGAINST_COMPILE, 2),
        (with_targets, (4096, 1000), AGAINST_COMPILE, 2),
        ([*over_pixels, "inverse_cross_entropy"], (8, 36, 200, 200), AGAINST_COMPILE, 2),
        ([*over_pixels, *with_targets, without_heads[1]], (4, 21, 513, 513), AGAINST_COMPILE, 2),
    ]
    return [Goal(loss, *group[1:]) for group in groups for loss in group[0]]


# In the order of running, so that a run that is cut short has seen every kind.
GOALS = _all_goals()
REHEARSED_GOALS = [
    Goal("TemporalEnsemble", (100, 10), AGAINST_COMPILE, 3),
    Goal("inverse_cross_entropy", (500, 5, 70), AGAINST_COPY, 0.8),
    Goal("ema_update", (200, 1000), AGAINST_COPY, 0.8),
]


def _verdict(is_met: bool | None) -> str:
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
        "verdict": _verdict(None if reached is None else reached >= goal.ratio),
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


def extrapolate(ends: Sequence[float]) -> dict[str, Any]:
    """The ensembling run's seconds, from the times at which two or more of its epochs ended.

    The first epoch also reads the data and captures the graph, so it counts only once.
    """
    each = (ends[-1] - ends[0]) / (len(ends) - 1)
    return {"timed_epochs": len(ends), "seconds": ends[0] + each * (ENSEMBLING_EPOCHS - 1)}


def judge_ensembling(run: dict[str, Any], rehearsal: bool) -> dict[str, Any]:
    """A timed run's figures, and met, missed or not measured."""
    is_met = None if rehearsal else run["seconds"] <= ENSEMBLING_SECONDS
    return run | {"goal": ENSEMBLING_SECONDS, "verdict": _verdict(is_met)}


def judge_foc(run: dict[str, Any], rehearsal: bool) -> dict[str, Any]:
    """A whole run's metrics, and met, missed or not measured."""
    score = run.get("macro_f1")
    is_met = None if rehearsal or score is None else score >= FOC_MACRO_F1
    return run | {"goal": FOC_MACRO_F1, "verdict": _verdict(is_met)}
