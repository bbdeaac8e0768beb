"""The joints' errors against float64, since only a GPU shows how its tensor cores round.

Arguments: which share of the cases, of how many.
"""

import itertools
import sys
from collections.abc import Sequence
from functools import partial
from typing import Any

import torch
from parity import cases, losses  # type: ignore[import-not-found]
from torch import Tensor

from tools.gpu_check.steps import BACKENDS
from tools.gpu_check.workers.common import REHEARSAL, journal, run_checks, serving, share_of
from tools.gpu_check.workers.sample import target_of

_SHAPES = [(390, 5, 60)] if REHEARSAL else [(390, 5, 60), (8192, 5, 70)]
_KINDS = ("near uniform", "confident")


def worst_share(results: Sequence[Tensor], bounds: Sequence[Any]) -> float:
    """The largest error of any element, as a share of its tolerance. NaN counts as infinite."""
    shares = [
        (result.cpu().double() - bound.exact).abs() / bound.slack
        for result, bound in zip(results, bounds, strict=True)
    ]
    return max(float(each.nan_to_num(torch.inf, torch.inf).max()) for each in shares)


def measure(name: str, backend: str, loss: Any, recipe: Any) -> dict[str, float]:
    """The shares of the value and the gradients. One over 1 fails, and is still reported."""
    target = target_of(backend)
    case = recipe.build(loss, target)
    outputs, gradients = losses.run(loss, case, target)
    upstream = [slope.cpu().double() for slope in losses.upstream_for(outputs)]
    exact_outputs, exact_gradients = loss.expect(case, upstream)
    shares = {
        "error of the value / tolerance": worst_share(outputs, exact_outputs),
        "error of the gradients / tolerance": worst_share(gradients, exact_gradients),
    }
    if (worst := max(shares.values())) > 1:
        journal().record(name, "failed", f"an error is {worst:.3g} times its tolerance", shares)
    return shares


def main(share: str, shares: str) -> None:
    checks = {}
    # float32 only, as a gradient's own rounding to bfloat16 would hide the products'.
    for shape, backend, loss, kind in itertools.product(
        _SHAPES, BACKENDS, (losses.INFORMATION, losses.JOINT), _KINDS
    ):
        name = f"{loss.name} {'×'.join(map(str, shape))}, {kind}, on {backend}"
        recipe = cases.Recipe(*shape, kind=kind, counted=None)
        checks[name] = partial(measure, name, serving(backend), loss, recipe)
    run_checks(share_of(checks, share, shares))


if __name__ == "__main__":
    main(*sys.argv[1:])
