"""The speeds that the GPU kernels aim for, and whether a benchmark reached its own."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from tools.gpu_check.preferences import faster

AGAINST_COMPILE, AGAINST_COPY = "compile", "copy"
# Temporal ensembling on MNIST, as published, on an H100.
ENSEMBLING_EPOCHS, ENSEMBLING_SECONDS = 300, 60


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
    groups: list[tuple[Sequence[str], tuple[int, ...], str, float]] = [
        (with_heads, (130, 5, 10), AGAINST_COMPILE, 3),
        (without_heads, (100, 10), AGAINST_COMPILE, 3),
        # Each input is 280 MB or more.
        (["inverse_cross_entropy"], (210_000, 5, 70), AGAINST_COPY, 0.8),
        (["ema_update"], (70_000, 1000), AGAINST_COPY, 0.8),
        (with_heads, (8192, 5, 70), AGAINST_COMPILE, 1.5),
        (without_heads, (4096, 1000), AGAINST_COMPILE, 1.5),
        (with_heads, (390, 5, 60), AGAINST_COMPILE, 3),
        (["inverse_cross_entropy"], (4096, 1, 1000), AGAINST_COMPILE, 1.5),
        # Mostly a matrix product, which both sides hand to cuBLAS.
        (with_joint, (4096, 1, 1000), AGAINST_COMPILE, 1),
    ]
    return [Goal(loss, *group[1:]) for group in groups for loss in group[0]]


# In the order of running, so that a run that is cut short has seen every kind.
GOALS = _all_goals()
REHEARSED_GOALS = [
    Goal("TemporalEnsemble", (100, 10), AGAINST_COMPILE, 3),
    Goal("inverse_cross_entropy", (500, 5, 70), AGAINST_COPY, 0.8),
    Goal("ema_update", (200, 1000), AGAINST_COPY, 0.8),
]


def judge(goal: Goal, row: dict[str, Any] | None) -> dict[str, Any]:
    """The faster backend's ratio in a benchmark's row, and met, missed or not measured."""
    backend, reached = faster(row) if row else None, None
    if row and backend:
        ours = row["contenders"][backend]["median_us"]
        if goal.against == AGAINST_COPY:
            reached = row["two_pass_bytes"] / (1e3 * ours) / row["roofline"]["copy_gb_per_s"]
        elif "compile" in row["contenders"]:
            reached = row["contenders"]["compile"]["median_us"] / ours
    verdict = "not measured" if reached is None else "met" if reached >= goal.ratio else "missed"
    return {
        "case": goal.name,
        "against": goal.against,
        "goal": goal.ratio,
        "backend": backend,
        "reached": reached and round(reached, 3),
        "verdict": verdict,
    }


def judge_ensembling(run: dict[str, Any], rehearsal: bool) -> dict[str, Any]:
    """A timed run's figures, and met, missed or not measured."""
    verdict = "met" if run["seconds"] <= ENSEMBLING_SECONDS else "missed"
    return run | {"goal": ENSEMBLING_SECONDS, "verdict": "not measured" if rehearsal else verdict}
