"""The exponential moving average of temporal ensembling, for callers who keep their own state."""

import torch
from torch import Tensor

from fuzzykernels import backends
from fuzzykernels.backends import reference
from fuzzykernels.losses import checks
from fuzzykernels.losses.fused import at_once
from fuzzykernels.losses.fused.ema import fused_ema


def ema_update(
    ensemble: Tensor,
    values: Tensor,
    *,
    momentum: float = 0.6,
    step: int | Tensor = 1,
    backend: str = "auto",
) -> tuple[Tensor, Tensor]:
    """Return Z′ = αZ + (1 − α)z and the target Z′ / (1 − α^step).

    Out of place and differentiable. Both results are float32, or float64 if an input is.

    Args:
        ensemble: The uncorrected Z, which starts at zero: ``(rows[, heads], classes)``.
        values: The new predictions z, of the same shape.
        momentum: α, with 0 ≤ α < 1.
        step: How many updates Z′ holds, from 1: an int, or an integer tensor with one a row.
        backend: "auto", or a name from ``available_backends``.

    >>> ema_update(torch.zeros(1, 2), torch.tensor([[0.9, 0.1]]))
    (tensor([[0.3600, 0.0400]]), tensor([[0.9000, 0.1000]]))
    """
    if results := at_once.averaged(ensemble, values, momentum, step, backend):
        return results
    checks.floating("ensemble", ensemble)
    shape = ensemble.shape
    if len(shape) not in (2, 3):
        raise ValueError(
            f"ensemble has shape {tuple(shape)}; expected (rows, classes) or (rows, heads, classes)"
        )
    checks.alike("values", values, "ensemble", ensemble)
    momentum = checks.momentum(momentum)
    if isinstance(step, Tensor):
        step = step.expand(shape[0]) if step.dim() == 0 else step
        step = checks.integers("step", step, "ensemble", ensemble)
    else:
        step = checks.count("step", step, 1)
    # An elementwise update has no limit on the number of classes.
    backend = backends.choose(
        backend, "ema_update", values if values.dtype == torch.float64 else ensemble, 0
    )
    if len(shape) == 3:
        ensemble, values = ensemble.flatten(1), values.flatten(1)
    if backend == "reference":
        ensemble, target = reference.ema_update(ensemble, values, momentum, step)
    else:
        ensemble, target = fused_ema(ensemble, values, momentum, step, backend)
    return (ensemble, target) if len(shape) == 2 else (ensemble.view(shape), target.view(shape))
