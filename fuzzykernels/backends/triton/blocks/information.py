"""The k×k step of mutual information, in float64, since it cancels badly near uniform.

With E = J + Jᵀ, its sum M and its row sums r, the loss needs only sums along rows:

    L = 2λ Σ m ln m − Σ P ln P,   m = r / M,   Σ P ln P = (Σ E ln E) / M − ln M

One launch finds those before M is known. In the next, every program adds them up for itself, so
none waits for another. Meanwhile E lies where its coupling matrix will.

The numbers of heads and classes are no constants here, so all shapes share their kernels.
"""

import triton
import triton.language as tl

from fuzzykernels.backends.interface import SAVED_HEADER
from fuzzykernels.backends.triton.launching import kernel

# Each head has this many vectors of k numbers in `row_sums`, in the order below.
ROW_SUMS = 4
_ROW_SUMS = tl.constexpr(ROW_SUMS)
_MASS, _LOG_MASS = tl.constexpr(0), tl.constexpr(1)
_ENTROPY = tl.constexpr(2)  # Σ E ln E, with the floor inside the logarithm
_FLOORED = tl.constexpr(3)  # Σ E over the entries below the floor

_HEADER, _COLUMNS = tl.constexpr(SAVED_HEADER), tl.constexpr(128)
# Far below any float32, so it only keeps 0 · ln 0 from being NaN.
_TINY = tl.constexpr(1e-300)


@triton.jit
def _row_sum(values: tl.tensor) -> tl.tensor:
    return tl.sum(values, 1, keep_dims=True)


@triton.jit
def _floored_log(value: tl.tensor, floor: tl.tensor) -> tl.tensor:
    """Keeps a NaN, which `tl.maximum` would not."""
    floor = tl.full((), floor, tl.float64)
    return tl.log(tl.where(value < floor, floor, value))


@triton.jit
def _vector(
    row_sums: tl.tensor, head: tl.tensor, WHICH: tl.constexpr, classes: tl.tensor
) -> tl.tensor:
    return row_sums + (head * _ROW_SUMS + WHICH) * classes


@triton.jit
def band_of(program: tl.tensor, classes: tl.tensor, ROWS: tl.constexpr) -> tl.tuple:
    """A program's head and rows. 32 bits will do, as all heads have at most 2²⁸ entries."""
    bands = (classes + ROWS - 1) // ROWS
    return program // bands, program % bands * ROWS + tl.arange(0, ROWS)[:, None]


@kernel("parts", "heads", "classes")
def add_joints(
    joints: tl.tensor,
    saved: tl.tensor,
    row_sums: tl.tensor,
    parts: tl.int64,
    heads: tl.int32,
    classes: tl.int32,
    ROWS: tl.constexpr,
    PARTS: tl.constexpr,
    IS_SYMMETRIC: tl.constexpr,
) -> None:
    """Add up the parts into a band of E, and sum along its rows."""
    head, i = band_of(tl.program_id(0), classes, ROWS)
    mass, entropy = (
        tl.full((ROWS, _COLUMNS), 0, tl.float64),
        tl.full((ROWS, _COLUMNS), 0, tl.float64),
    )
    first_column = tl.full((), 0, tl.int32)
    while first_column < classes:
        j = first_column + tl.arange(0, _COLUMNS)[None, :]
        inside = (i < classes) & (j < classes)
        along = (head * classes + i) * classes + j
        sums = tl.full((PARTS, ROWS, _COLUMNS), 0, tl.float64)
        first = tl.full((), 0, tl.int64)
        while first < parts:
            part = first + tl.arange(0, PARTS)[:, None, None]
            start, wanted = joints + part * (heads * classes * classes), (part < parts) & inside
            sums += tl.load(start + along, wanted, 0.0)
            if not IS_SYMMETRIC:
                sums += tl.load(start + ((head * classes + j) * classes + i), wanted, 0.0)
            first += PARTS
        stored = (tl.sum(sums, 0) * (2 if IS_SYMMETRIC else 1)).to(tl.float32)
        tl.store(saved + _HEADER + along, stored, inside)
        # Summed as it is stored, so that its rounding cancels against its marginals'.
        entries = stored.to(tl.float64)
        mass += entries
        entropy += entries * _floored_log(entries, _TINY)
        first_column += _COLUMNS
    row_mass, is_row = _row_sum(mass), i < classes
    tl.store(_vector(row_sums, head, _MASS, classes) + i, row_mass, is_row)
    tl.store(_vector(row_sums, head, _LOG_MASS, classes) + i, _floored_log(row_mass, _TINY), is_row)
    tl.store(_vector(row_sums, head, _ENTROPY, classes) + i, _row_sum(entropy), is_row)
    tl.store(_vector(row_sums, head, _FLOORED, classes) + i, 0.0, is_row)


@triton.jit
def _mass_of(
    row_sums: tl.tensor, head: tl.tensor, classes: tl.tensor, SPAN: tl.constexpr
) -> tl.tensor:
    """M, for a column of heads."""
    masses = tl.full((head.shape[0], SPAN), 0, tl.float64)
    first = tl.full((), 0, tl.int32)
    while first < classes:
        i = first + tl.arange(0, SPAN)[None, :]
        masses += tl.load(_vector(row_sums, head, _MASS, classes) + i, i < classes, 0.0)
        first += SPAN
    return _row_sum(masses)


@kernel("classes")
def apply_floor(
    saved: tl.tensor,
    row_sums: tl.tensor,
    log_floor: tl.float64,
    classes: tl.int32,
    ROWS: tl.constexpr,
) -> None:
    """Sum a band's entropy again, with a floor that is too large to neglect."""
    head, i = band_of(tl.program_id(0), classes, ROWS)
    mass = tl.sum(_mass_of(row_sums, tl.full((1, 1), head, tl.int32), classes, _COLUMNS))
    floor = tl.maximum(mass * log_floor, tl.full((), _TINY, tl.float64))
    entropy, below = tl.full((ROWS, 1), 0, tl.float64), tl.full((ROWS, 1), 0, tl.float64)
    first = tl.full((), 0, tl.int32)
    while first < classes:
        j = first + tl.arange(0, _COLUMNS)[None, :]
        at = saved + _HEADER + (head * classes + i) * classes + j
        entries = tl.load(at, (i < classes) & (j < classes), 0.0).to(tl.float64)
        entropy += _row_sum(entries * _floored_log(entries, floor))
        below += _row_sum(tl.where(entries < floor, entries, 0.0))
        first += _COLUMNS
    tl.store(_vector(row_sums, head, _ENTROPY, classes) + i, entropy, i < classes)
    tl.store(_vector(row_sums, head, _FLOORED, classes) + i, below, i < classes)


@triton.jit
def _marginals(
    row_sums: tl.tensor, head: tl.tensor, i: tl.tensor, constants: tl.tuple, classes: tl.tensor
) -> tl.tuple:
    """r and λ ln m, and λ where m is floored, since its logarithm then no longer moves."""
    inverse, log_mass, weight, floor, log_of_floor = constants
    mass = tl.load(_vector(row_sums, head, _MASS, classes) + i, i < classes, 0.0)
    log = tl.load(_vector(row_sums, head, _LOG_MASS, classes) + i, i < classes, 0.0)
    is_floored = (mass * inverse < floor) & (i < classes)
    log = tl.where(is_floored, log_of_floor, log - log_mass)
    return mass, weight * log, tl.where(is_floored, weight, 0.0)


@triton.jit
def summarise(
    row_sums: tl.tensor,
    head: tl.tensor,
    weight: tl.tensor,
    floor: tl.tensor,
    classes: tl.tensor,
    SPAN: tl.constexpr,
) -> tl.tuple:
    """For a column of heads: the loss, the mean under P of its slope, and shared constants."""
    mass = _mass_of(row_sums, head, classes, SPAN)
    # With no counted row this is 0, and so are P, the loss and the coupling.
    inverse = tl.where(mass == 0, 0.0, 1 / mass)
    log_mass = _floored_log(mass, _TINY)
    constants = inverse, log_mass, weight, floor, tl.log(floor)
    losses = tl.full((head.shape[0], SPAN), 0, tl.float64)
    slopes = losses
    first = tl.full((), 0, tl.int32)
    while first < classes:
        i = first + tl.arange(0, SPAN)[None, :]
        row_mass, log, slope = _marginals(row_sums, head, i, constants, classes)
        entropy = tl.load(_vector(row_sums, head, _ENTROPY, classes) + i, i < classes, 0.0)
        below = tl.load(_vector(row_sums, head, _FLOORED, classes) + i, i < classes, 0.0)
        losses += row_mass * (2 * log + log_mass) - entropy
        slopes += below - 2 * row_mass * slope
        first += SPAN
    loss = inverse * _row_sum(losses)
    return loss, loss + inverse * _row_sum(slopes), constants


@triton.jit
def couple(
    program: tl.tensor,
    saved: tl.tensor,
    row_sums: tl.tensor,
    weight: tl.tensor,
    floor: tl.tensor,
    classes: tl.tensor,
    SPAN: tl.constexpr,
) -> None:
    """Turn twice `SPAN` entries of E into dL/dJ, in place."""
    size = classes * classes
    programs = (size + 2 * SPAN - 1) // (2 * SPAN)
    head, entry = program // programs, program % programs * (2 * SPAN) + tl.arange(0, 2 * SPAN)
    at = saved + _HEADER + head * size + entry
    stored = tl.load(at, entry < size, 0.0)
    summary = summarise(row_sums, tl.full((1, 1), head, tl.int32), weight, floor, classes, SPAN)
    # As scalars, which belong to no layout.
    mean_slope, inverse, log_mass = tl.sum(summary[1]), tl.sum(summary[2][0]), tl.sum(summary[2][1])
    constants = inverse, log_mass, weight, floor, summary[2][4]
    of_row = _marginals(row_sums, head, entry // classes, constants, classes)
    of_column = _marginals(row_sums, head, entry % classes, constants, classes)
    p = stored.to(tl.float64) * inverse
    g = (of_row[1] + of_column[1]) - _floored_log(p, floor)
    slope = g + (p < floor).to(tl.float64) - (of_row[2] + of_column[2])
    # The thread that writes an entry need not be the only one that reads it.
    tl.debug_barrier()
    tl.store(at, (slope - mean_slope) * (2 * inverse), entry < size)
