"""The moving average with its bias correction, and its gradient."""

import math

import torch
import triton
import triton.language as tl
from torch import Tensor

from fuzzykernels.backends.triton.blocks.tiles import load, store
from fuzzykernels.backends.triton.launching import kernel, launch, layout_of
from fuzzykernels.backends.triton.plans import divide_up, power_of_two

_TILE, _OPTIONS = 1024, {"num_warps": 4}


def log_of(momentum: float) -> float:
    return math.log(momentum) if momentum else -math.inf


@triton.jit
def correction_at(step: tl.tensor, log_momentum: tl.tensor) -> tl.tensor:
    """1 / (1 − α^t) in float64, and NaN for a count below 1."""
    x = step.to(tl.float64) * log_momentum
    # The interpreter has no expm1. Either side of the switch, the error is below 1e-10.
    bias = tl.where(x > -1e-5, -x * (1 + 0.5 * x), 1 - tl.exp(x))
    return tl.where(step < 1, float("nan"), 1 / bias)


@kernel("steps", "rows")
def average(
    first: tl.tensor,
    second: tl.tensor,
    strides: tl.tuple,
    first_out: tl.tensor,
    second_out: tl.tensor,
    steps: tl.tensor,
    kept: tl.float32,
    added: tl.float32,
    correction: tl.float32,
    log_momentum: tl.float64,
    rows: tl.int64,
    columns: tl.tensor,
    BACKWARD: tl.constexpr,
    ROWS: tl.constexpr,
    WIDTH: tl.constexpr,
) -> None:
    """Elementwise, so a long row is cut into pieces, and a program has one tile of them."""
    pieces = tl.cast((columns - 1) // WIDTH + 1, tl.int32)
    row = (tl.program_id(0) // pieces).to(tl.int64) * ROWS + tl.arange(0, ROWS)[:, None]
    column = (tl.program_id(0) % pieces).to(tl.int64) * WIDTH + tl.arange(0, WIDTH)[None, :]
    is_present = row < rows
    tile = row, 0, column, row * columns + column, column < columns
    x = 0.0 if first is None else load(first, strides[0], tile, is_present, 0.0, None)
    y = 0.0 if second is None else load(second, strides[1], tile, is_present, 0.0, None)
    if steps is not None:
        factor = correction_at(tl.load(steps + row, is_present, 1), log_momentum).to(tl.float32)
    else:
        factor = correction
    if BACKWARD:
        by_ensemble = x + factor * y
        first_result, second_result = kept * by_ensemble, added * by_ensemble
    else:
        first_result = kept * x + added * y
        second_result = factor * first_result
    if first_out is not None:
        store(first_out, tile, is_present, first_result)
    if second_out is not None:
        store(second_out, tile, is_present, second_result)


def ema(
    like: Tensor,
    first: Tensor | None,
    second: Tensor | None,
    momentum: float,
    step: int | Tensor,
    backward: bool,
    types: tuple[torch.dtype | None, ...],
) -> tuple[Tensor | None, Tensor | None]:
    first_out, second_out = (
        like.new_empty(like.shape, dtype=each) if each else None for each in types
    )
    rows, columns = next(each.shape for each in (first, second) if each is not None)
    is_dense, strides = layout_of(first, second)
    log_momentum, width = log_of(momentum), min(power_of_two(columns), _TILE)
    if isinstance(step, Tensor):
        steps, correction = step, 0.0
    else:
        steps, correction = None, -1 / math.expm1(step * log_momentum)
        if is_dense:
            # As one long row, no lane is padding.
            rows, columns, width = 1, rows * columns, _TILE
    launch(
        average,
        like,
        divide_up(rows, _TILE // width) * divide_up(columns, width),
        _OPTIONS,
        *(first, second, strides, first_out, second_out, steps),
        *(momentum, 1 - momentum, correction, log_momentum),
        *(rows, columns, backward, _TILE // width, width),
    )
    return first_out, second_out
