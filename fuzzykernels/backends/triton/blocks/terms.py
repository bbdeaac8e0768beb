"""From rows to tallies, from tallies to the terms of a loss, and back to a row's coefficient."""

import torch
import triton
import triton.language as tl
from torch import Tensor

from fuzzykernels.backends.triton.launching import Strides, disguised, stride

SUPERVISED = tl.constexpr(0)
UNSUPERVISED = tl.constexpr(1)

# A tally has a sum and a divisor for each term. The header of `saved` has scales, then weights.
_TALLY_SIZE, _SCALES, _WEIGHTS = tl.constexpr(4), tl.constexpr(0), tl.constexpr(2)
_TALLIES_AT_ONCE = tl.constexpr(512)


def empty_tallies(like: Tensor, parts: int) -> Tensor:
    return like.new_empty((parts, _TALLY_SIZE.value), dtype=torch.float64)


@triton.jit
def store_tally(tallies: tl.tensor, TERM: tl.constexpr, total: tl.tensor, count: tl.tensor) -> None:
    """Leave this program's sum of a term, and its divisor."""
    own = tallies + tl.program_id(0).to(tl.int64) * _TALLY_SIZE + 2 * TERM
    tl.store(own, total)
    tl.store(own + 1, count)


@triton.jit
def add_tallies(tallies: tl.tensor, parts: tl.tensor) -> tl.tuple:
    field = tl.arange(0, _TALLY_SIZE)
    sums = tl.full((_TALLIES_AT_ONCE, _TALLY_SIZE), 0, tl.float64)
    first = tl.full((), 0, tl.int64)
    while first < parts:
        part = first + tl.arange(0, _TALLIES_AT_ONCE)[:, None]
        sums += tl.load(tallies + part * _TALLY_SIZE + field[None, :], part < parts, 0.0)
        first += _TALLIES_AT_ONCE
    totals, counts = tl.split(tl.reshape(tl.sum(sums, 0), (2, 2)))
    supervised, unsupervised = tl.split(totals)
    labelled, compared = tl.split(counts)
    return supervised, labelled, unsupervised, compared


@triton.jit
def value_of(weight: tl.tensor) -> tl.tensor:
    """A weight that is a tensor is read here, so that a captured graph sees it change.

    A number arrives in float32, which costs the loss no more than its own rounding does.
    """
    # The interpreter passes a number as it is.
    given = weight + 0
    value = tl.load(given) if given.dtype.is_ptr() else given
    return value.to(tl.float32)


@triton.jit
def scale_of(count: tl.tensor) -> tl.tensor:
    """The factor of a mean in its gradient. Both passes take it from here, for the same bits."""
    return tl.div_rn(1.0, tl.where(count > 0, count.to(tl.float32), 1.0))


@triton.jit
def _write_term(
    out: tl.tensor,
    saved: tl.tensor,
    TERM: tl.constexpr,
    total: tl.tensor,
    count: tl.tensor,
    weight: tl.tensor,
    average: tl.tensor,
) -> tl.tensor:
    count = tl.where((average != 0) & (count > 0), count, 1.0)
    term, factor = total / count, value_of(weight)
    if out is not None:
        tl.store(out, term)
    tl.store(saved + _SCALES + TERM, scale_of(count))
    tl.store(saved + _WEIGHTS + TERM, factor)
    return factor * term


@triton.jit
def write_terms(
    sums: tl.tuple, saved: tl.tensor, out: tl.tuple, weights: tl.tuple, average: tl.tensor
) -> None:
    """Write the total and the two terms, where `out` has room, and the header of `saved`."""
    total = _write_term(out[1], saved, SUPERVISED, sums[0], sums[1], weights[0], average)
    total += _write_term(out[2], saved, UNSUPERVISED, sums[2], sums[3], weights[1], average)
    if out[0] is not None:
        tl.store(out[0], total)


def grad_strides(grad_output: Tensor, planes: bool) -> Strides:
    """For `grad_output_at`, of a scalar or a value a row."""
    if not grad_output.dim():
        return None
    strides = grad_output.stride()
    return disguised(*(*(strides[::-1] if planes else strides), 0, 0)[:3])


@triton.jit
def grad_output_at(
    grad_output: tl.tensor, strides: tl.tuple, tile: tl.tuple, wanted: tl.tensor
) -> tl.tensor:
    """The gradient of a term: none, a scalar, or a value a row and head."""
    if grad_output is None:
        value = tl.full((), 0, tl.float32)
    elif strides is None:
        value = tl.load(grad_output)
    else:
        at = tile[0] * stride(strides, 0) + tile[1] * stride(strides, 1)
        value = tl.load(grad_output + at, wanted, 0.0)
    return value


@triton.jit
def coefficient_of(
    saved: tl.tensor,
    TERM: tl.constexpr,
    grad_total: tl.tensor,
    grad_term: tl.tensor,
    scale: tl.tensor,
) -> tl.tensor:
    """The derivative of the result by one summand of a term, given that by the term itself."""
    if grad_total is not None:
        grad_term += tl.load(grad_total) * tl.load(saved + _WEIGHTS + TERM)
    return grad_term * (tl.load(saved + _SCALES + TERM) * scale)


@triton.jit
def was_assumed(
    coefficient: tl.tensor, saved: tl.tensor, TERM: tl.constexpr, IS_WEIGHTED: tl.constexpr
) -> tl.tensor:
    """Whether the forward pass wrote its gradients with this coefficient."""
    assumed = tl.load(saved + _SCALES + TERM)
    if IS_WEIGHTED:
        assumed *= tl.load(saved + _WEIGHTS + TERM)
    return coefficient == assumed
