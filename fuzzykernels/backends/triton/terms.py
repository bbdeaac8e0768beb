"""From rows to tallies, from tallies to the terms of a loss, and back to a row's coefficient."""

import triton
import triton.language as tl

SUPERVISED = tl.constexpr(0)
UNSUPERVISED = tl.constexpr(1)

_TALLIES_AT_ONCE = tl.constexpr(512)


@triton.jit
def store_tally(tallies: tl.tensor, TERM: tl.constexpr, total: tl.tensor, count: tl.tensor) -> None:
    """Leave this program's sum of a term, and its divisor."""
    own = tallies + tl.program_id(0).to(tl.int64) * 4 + 2 * TERM
    tl.store(own, total)
    tl.store(own + 1, count)


@triton.jit
def add_tallies(tallies: tl.tensor, parts: tl.tensor) -> tl.tuple:
    field = tl.arange(0, 4)
    sums = tl.full((_TALLIES_AT_ONCE, 4), 0, tl.float64)
    first = tl.full((), 0, tl.int64)
    while first < parts:
        part = first + tl.arange(0, _TALLIES_AT_ONCE)[:, None]
        sums += tl.load(tallies + part * 4 + field[None, :], part < parts, 0.0)
        first += _TALLIES_AT_ONCE
    tally = tl.sum(sums, 0)
    return (
        tl.sum(tl.where(field == 0, tally, 0.0)),
        tl.sum(tl.where(field == 1, tally, 0.0)),
        tl.sum(tl.where(field == 2, tally, 0.0)),
        tl.sum(tl.where(field == 3, tally, 0.0)),
    )


@triton.jit
def value_of(weight: tl.tensor) -> tl.tensor:
    """A weight that is a tensor is read here, so that a captured graph sees it change.

    A number arrives in float32, which costs the loss no more than its own rounding does.
    """
    # The interpreter passes a number as it is.
    given = weight + 0
    value = tl.load(given) if given.dtype.is_ptr() else given
    return value.to(tl.float64)


@triton.jit
def write_term(
    out: tl.tensor,
    saved: tl.tensor,
    TERM: tl.constexpr,
    total: tl.tensor,
    count: tl.tensor,
    weight: tl.tensor,
    AVERAGE: tl.constexpr,
) -> tl.tensor:
    """Write a term and what its gradient needs, and return it weighted."""
    scale = tl.full((), 1, tl.float64)
    if AVERAGE:
        scale /= tl.maximum(count, 1.0)
    factor = value_of(weight)
    if out is not None:
        tl.store(out, total * scale)
    tl.store(saved + TERM, scale)
    tl.store(saved + 2 + TERM, factor)
    return factor * (total * scale)


@triton.jit
def coefficient_of(
    saved: tl.tensor, TERM: tl.constexpr, of_total: tl.tensor, of_term: tl.tensor, scale: tl.tensor
) -> tl.tensor:
    """The derivative of the result by one summand of a term, given that by the term itself."""
    if of_total is not None:
        of_term += tl.load(of_total) * tl.load(saved + 2 + TERM)
    return of_term * (tl.load(saved + TERM) * scale)


@triton.jit
def seed_at(
    seed: tl.tensor, strides: tl.tuple, row: tl.tensor, head: tl.tensor, wanted: tl.tensor
) -> tl.tensor:
    """A term's upstream gradient: none, a scalar, or a value a row and head."""
    if seed is None:
        value = tl.full((), 0, tl.float32)
    elif strides is None:
        value = tl.load(seed)
    else:
        value = tl.load(seed + row * strides[0] + head * strides[1], wanted, 0.0)
    return value
