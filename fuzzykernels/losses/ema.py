"""The exponential moving average of temporal ensembling, for callers who keep their own state."""

import math

import torch
from torch import Tensor

from fuzzykernels.backends import reference
from fuzzykernels.backends.values import check_steps
from fuzzykernels.losses import checks
from fuzzykernels.losses.dispatch.ema import Step, dispatch_ema


def _check(ensemble: Tensor, values: Tensor, momentum: float, step: Step) -> tuple[float, Step]:
    checks.floating("ensemble", ensemble)
    checks.alike("values", values, "ensemble", ensemble)
    momentum = checks.momentum(momentum)
    if not isinstance(step, Tensor):
        return momentum, checks.count("step", step, 1)
    rows = torch.atleast_1d(ensemble)
    step = step.expand(rows.shape[0]) if step.dim() == 0 else step
    return momentum, checks.integers("step", step, "ensemble", rows)


def _equation(
    ensemble: Tensor, values: Tensor, momentum: float, step: Step
) -> tuple[Tensor, Tensor]:
    dtype = torch.promote_types(reference.loss_type(ensemble), values.dtype)
    if isinstance(step, Tensor):
        check_steps(step)
    else:
        step = torch.full((1,), step, device=ensemble.device)
    ensemble = momentum * ensemble.to(dtype) + (1 - momentum) * values.to(dtype)
    bias = reference.ema_bias(momentum, step, dtype).masked_fill(step < 1, math.nan)
    return ensemble, ensemble / bias.view(
        (-1, *[1] * (ensemble.dim() - 1)) if ensemble.dim() else ()
    )


def ema_update(
    ensemble: Tensor,
    values: Tensor,
    *,
    momentum: float = 0.6,
    step: int | Tensor = 1,
    backend: str = "auto",
) -> tuple[Tensor, Tensor]:
    """Return Z′ = αZ + (1 − α)z and the target Z′ / (1 − α^step).

    Out of place and differentiable. Both results are float32, or float64 if an input is. For a
    teacher's weights, use ``torch.optim.swa_utils.AveragedModel``, which updates all at once.

    Args:
        ensemble: The uncorrected Z, which starts at zero. Any shape; its first axis is its rows.
        values: The new predictions z, of the same shape.
        momentum: α, with 0 ≤ α < 1.
        step: How many updates Z′ holds, from 1: an int, or an integer tensor with one a row.
        backend: "auto", or a name from ``available_backends``.

    >>> ema_update(torch.zeros(1, 2), torch.tensor([[0.9, 0.1]]))
    (tensor([[0.3600, 0.0400]]), tensor([[0.9000, 0.1000]]))
    """
    return dispatch_ema(_check, _equation, ensemble, values, momentum, step, backend)
