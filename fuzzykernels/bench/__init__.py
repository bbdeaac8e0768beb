"""What ``fuzzykernels bench`` runs. Only ``bench`` is public."""

from collections.abc import Callable, Iterator, Sequence
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import torch

from fuzzykernels import machine
from fuzzykernels.bench import roofline, sweeps
from fuzzykernels.bench.cases import LOSSES, Case
from fuzzykernels.bench.compare import compare
from fuzzykernels.errors import UserError
from fuzzykernels.train.extra import require_extra

__all__ = ["bench"]

_FORMAT = 1
SUITES = ("losses", "sweeps", "training")
_PICTURES = (".png", ".svg", ".pdf")

Progress = Callable[[str], None]


def bench(
    device: str = "auto",
    *,
    losses: Sequence[str] | None = None,
    quick: bool = False,
    progress: Progress | None = None,
    suite: str = "losses",
    plot: str | Path | None = None,
) -> dict[str, Any]:
    """Time the losses or the trainers beside PyTorch, and return what ``--json`` writes.

    Args:
        device: Such as "cpu" or "cuda:1". The default is a GPU if there is one.
        losses: Names of the functions to time. The default is all.
        quick: Only the smallest shapes, briefly, and without ``torch.compile``.
        progress: Told the name of each case before it starts.
        suite: "losses" at the papers' shapes; "sweeps" of them over batch, heads and classes; or
            "training", for whole steps beside a plain trainer.
        plot: A .png, .svg or .pdf file to draw the results in.
    """
    where, told = machine.choose_device(device), progress or (lambda case: None)
    _check(suite, losses, plot)
    report = {"format": _FORMAT, "suite": suite, "machine": machine.describe(where)}
    with machine.made_current(where):
        if suite == "training":
            report["results"] = list(_steps(where, quick, told))
        else:
            limits = roofline.measure(where, 0.1 if quick else 2.0)
            report["roofline"] = limits.stored()
            rows = _sweep if suite == "sweeps" else _shapes
            report["results"] = [
                row for name in losses or LOSSES for row in rows(name, where, limits, quick, told)
            ]
    if plot is not None:
        from fuzzykernels.bench.plots import write_plot

        write_plot(report, Path(plot))
    return report


def _check(suite: str, losses: Sequence[str] | None, plot: str | Path | None) -> None:
    if suite not in SUITES:
        raise UserError(f"--suite is {suite!r}; choose from {', '.join(SUITES)}")
    for name in losses or ():
        if name not in LOSSES:
            raise UserError(f"{name!r} is not a loss; choose from {', '.join(LOSSES)}")
    if losses and suite == "training":
        raise UserError("--loss is for the suites that time losses, not for training")
    if plot is not None:
        path = Path(plot)
        if path.suffix.lower() not in _PICTURES or path.is_dir() or not path.parent.is_dir():
            raise UserError(
                f"--plot is {str(plot)!r}; expected a {', '.join(_PICTURES)} file in a folder "
                "that exists"
            )
        if not find_spec("matplotlib"):
            raise UserError("--plot needs matplotlib; run: pip install matplotlib")
    if suite == "training":
        require_extra()


def _shapes(
    name: str, device: torch.device, limits: roofline.Roofline, quick: bool, told: Progress
) -> Iterator[dict[str, Any]]:
    for shape in LOSSES[name].shapes[: 1 if quick else None]:
        told(f"{name} {shape}")
        try:
            yield compare(Case(name, shape, device), limits, 0.1 if quick else 2.0, not quick)
        except torch._dynamo.exc.BackendCompilerFailed as error:
            cause = str(error).splitlines()[0]
            raise UserError(f"torch.compile failed ({cause}); --quick skips it") from error


def _sweep(
    name: str, device: torch.device, limits: roofline.Roofline, quick: bool, told: Progress
) -> Iterator[dict[str, Any]]:
    for axis, shape in sweeps.points(name, quick):
        told(f"{name} {shape}")
        yield sweeps.measure(Case(name, shape, device), axis, limits, 0 if quick else 0.3)


def _steps(device: torch.device, quick: bool, told: Progress) -> Iterator[dict[str, Any]]:
    from fuzzykernels.bench.training.compare import compare_steps
    from fuzzykernels.bench.training.recipes import RECIPES

    for name in RECIPES:
        told(name)
        yield compare_steps(name, device, quick)
