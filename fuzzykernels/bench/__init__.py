"""What ``fuzzykernels bench`` runs. Only ``bench`` is public."""

import math
import re
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import torch

from fuzzykernels import machine
from fuzzykernels.bench import timing
from fuzzykernels.bench.cases import DISTILLATION, LOSSES, Case, Shape
from fuzzykernels.bench.compare import compare, measure_sweep, sweep_points
from fuzzykernels.data.packages import require, require_extra
from fuzzykernels.errors import UserError

__all__ = ["bench"]

_FORMAT = 1
SUITES = ("losses", "sweeps", "training")
DTYPES = ("float32", "bfloat16", "float16")
_MOST_ELEMENTS = 2**28  # 1 GiB in float32, of which the reference and the peers need a dozen
_FORMS = {
    1: "ELEMENTS",
    2: "BATCHxCLASSES",
    3: "BATCHxHEADSxCLASSES",
    4: "BATCHxCLASSESxHEIGHTxWIDTH",
    6: "BATCHxCLASSESxHxWxHEIGHTxWIDTH",
}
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
    shapes: Sequence[str | Shape] | None = None,
    dtype: str = "float32",
) -> dict[str, Any]:
    """Time the losses or the trainers beside PyTorch, and return what ``--json`` writes.

    Args:
        device: Such as "cpu" or "cuda:1". The default is a GPU if there is one.
        losses: Names of the functions to time. The default is all.
        quick: Only the smallest shapes, briefly, and without ``torch.compile`` or the convolution.
        progress: Told the name of each case before it starts.
        suite: "losses" at the papers' shapes; "sweeps" of them over batch, heads and classes; or
            "training", for whole steps beside a plain trainer.
        plot: A .png, .svg or .pdf file to draw the results in.
        shapes: Your own, such as "512x21", "512x5x21" with heads, "8x21x64x64" for pixels, or
            "8x21x64x64x256x256" to upsample them. Distillation takes rows, dim and classes.
        dtype: The inputs' type: "float32", "bfloat16" or "float16".
    """
    where, told = machine.choose_device(device), progress or (lambda case: None)
    _check(suite, losses, plot)
    if dtype not in DTYPES:
        raise UserError(f"--dtype is {dtype!r}; choose from {', '.join(DTYPES)}")
    if suite != "losses" and (shapes or dtype != DTYPES[0]):
        raise UserError(f"--shape and --dtype are for the suite 'losses', not for {suite!r}")
    planned = _planned(losses, shapes, quick, getattr(torch, dtype))
    report = {"format": _FORMAT, "suite": suite, "machine": machine.describe(where)}
    with machine.made_current(where):
        if suite == "training":
            report["results"] = list(_steps(where, quick, told))
        else:
            limits = timing.measure_roofline(where, 0.1 if quick else 2.0)
            report["roofline"] = limits.stored()
            if suite == "sweeps":
                rows = [_sweep(name, where, limits, quick, told) for name in losses or LOSSES]
                report["results"] = [row for sweep in rows for row in sweep]
            else:
                cases = (Case(*each, where, getattr(torch, dtype)) for each in planned)
                report["results"] = [_compared(case, limits, quick, told) for case in cases]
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
        require("--plot", "matplotlib")
    if suite == "training":
        require_extra()
        require("--suite training", "timm", "torchvision")


def _shape(given: str | Shape) -> Shape:
    text = given if isinstance(given, str) else "x".join(map(str, given))
    sizes = re.split(r"\s*[xX×,]\s*", text.strip(" ()[]"))
    if not all(size.isdecimal() and len(size) < 19 and int(size) for size in sizes):
        raise UserError(f"--shape is {given!r}; expected positive sizes, such as 512x5x21")
    shape = tuple(map(int, sizes))
    return shape


def _elements(name: str, shape: Shape) -> int:
    """Of the largest tensor that a peer makes."""
    if name == DISTILLATION:
        return math.prod(shape) // min(shape)
    if len(shape) == 6:
        return math.prod(shape[:2]) * max(math.prod(shape[2:4]), math.prod(shape[4:]))
    return math.prod(shape)


def _planned(
    losses: Sequence[str] | None,
    shapes: Sequence[str | Shape] | None,
    quick: bool,
    dtype: torch.dtype,
) -> list[tuple[str, Shape]]:
    """Each loss at its own shapes or those given. One that was not named may sit a shape out."""
    # First those whose peers' time depends on the free memory that earlier cases leave to malloc.
    names = losses or sorted(LOSSES, key=lambda name: not LOSSES[name].stores_no_logits)
    if not shapes:
        if quick:
            return [(name, LOSSES[name].small_shape) for name in names]
        return [(name, shape) for name in names for shape in LOSSES[name].shapes]
    planned = []
    names = losses or [name for name in names if name != DISTILLATION]  # Its sizes are not heads.
    for shape in map(_shape, [shapes] if isinstance(shapes, str) else shapes):
        fitting = {name: fitted for name in names if (fitted := LOSSES[name].fitted(shape))}
        if not fitting or (losses and fitting.keys() != set(losses)):
            name = next(name for name in names if name not in fitting)
            forms = " or ".join(_FORMS[rank] for rank in LOSSES[name].ranks)
            forms = "ROWSxDIMxCLASSES" if name == DISTILLATION else forms
            raise UserError(f"--shape has {len(shape)} sizes, and {name} takes {forms}")
        for name, fitted in fitting.items():
            if _elements(name, fitted) > _MOST_ELEMENTS and fitted not in LOSSES[name].shapes:
                raise UserError(f"--shape is {shape}; expected at most {_MOST_ELEMENTS:,} elements")
            try:  # On no device, so that the loss's own checks cost nothing.
                Case(name, fitted, torch.device("meta"), dtype).fused("reference")()
            except ValueError as error:
                raise UserError(f"--shape does not suit {name}: {error}") from None
            planned.append((name, fitted))
    return planned


def _compared(case: Case, limits: timing.Roofline, quick: bool, told: Progress) -> dict[str, Any]:
    told(f"{case.name} {case.shape}")
    try:
        return compare(case, limits, 0.1 if quick else 2.0, not quick)
    except torch._dynamo.exc.BackendCompilerFailed as error:
        cause = str(error).splitlines()[0]
        raise UserError(f"torch.compile failed ({cause}); --quick skips it") from error


def _sweep(
    name: str, device: torch.device, limits: timing.Roofline, quick: bool, told: Progress
) -> Iterator[dict[str, Any]]:
    for axis, shape in sweep_points(name, quick):
        told(f"{name} {shape}")
        yield measure_sweep(Case(name, shape, device), axis, limits, 0 if quick else 0.3)


def _steps(device: torch.device, quick: bool, told: Progress) -> Iterator[dict[str, Any]]:
    from fuzzykernels.bench.training.compare import compare_steps
    from fuzzykernels.bench.training.recipes import RECIPES

    for name in RECIPES:
        told(name)
        yield compare_steps(name, device, quick)
