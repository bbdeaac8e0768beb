"""What ``fuzzykernels bench`` runs. Only ``bench`` is public."""

from collections.abc import Callable, Sequence
from typing import Any

import torch

from fuzzykernels import machine
from fuzzykernels.bench import roofline
from fuzzykernels.bench.cases import LOSSES, Case
from fuzzykernels.bench.compare import compare
from fuzzykernels.errors import UserError

__all__ = ["bench"]

_FORMAT = 1


def bench(
    device: str = "auto",
    *,
    losses: Sequence[str] | None = None,
    quick: bool = False,
    progress: Callable[[str], None] | None = None,
) -> dict[str, Any]:
    """Time the losses beside their PyTorch peers, and return what ``--json`` writes.

    Args:
        device: Such as "cpu" or "cuda:1". The default is a GPU if there is one.
        losses: Names of the functions to time. The default is all.
        quick: Only the smallest shapes, briefly, and without ``torch.compile``.
        progress: Told the name of each case before it starts.
    """
    where = machine.choose_device(device)
    for name in losses or ():
        if name not in LOSSES:
            raise UserError(f"{name!r} is not a loss; choose from {', '.join(LOSSES)}")
    seconds = 0.1 if quick else 2.0
    results = []
    with machine.made_current(where):
        limits = roofline.measure(where, seconds)
        for name in losses or LOSSES:
            for shape in LOSSES[name].shapes[: 1 if quick else None]:
                if progress:
                    progress(f"{name} {shape}")
                try:
                    results.append(compare(Case(name, shape, where), limits, seconds, not quick))
                except torch._dynamo.exc.BackendCompilerFailed as error:
                    cause = str(error).splitlines()[0]
                    raise UserError(f"torch.compile failed ({cause}); --quick skips it") from error
    return {
        "format": _FORMAT,
        "machine": machine.describe(where),
        "roofline": {name: round(value, 1) for name, value in limits._asdict().items()},
        "results": results,
    }
