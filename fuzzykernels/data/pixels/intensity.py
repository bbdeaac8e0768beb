"""One range of values for a run's deep images, so that they stay comparable in 8 bits."""

from collections.abc import Collection, Mapping
from typing import NamedTuple

import numpy as np

from fuzzykernels.data.pixels.reader import Range
from fuzzykernels.data.problems import Problems
from fuzzykernels.errors import UserError

_FEWEST_LEVELS = 4
# Rasters mark "no data" with one of these, or with a float near the end of its type.
_NO_DATA, _HUGE = (-999, -9999, -99999, -32767, -32768, -(2**31)), 1e20
# So many images at either end may be odd, if they reach so many times the others' span beyond it.
_ODD_SHARE, _ODD_SPANS = 0.05, 3
_DIMMEST = 1 / 16  # of its type: a camera of 12 bits


class Extent(NamedTuple):
    """The values in one image, and the one that stands for white in its type."""

    low: float
    high: float
    white: float


def white(dtype: np.dtype) -> float:
    """The top of a type's usual range."""
    return 1.0 if dtype.kind == "f" else float(np.iinfo(dtype).max)


def extent(values: np.ndarray, no_data: float = np.nan) -> Extent | None:
    """Without marks for no data, and lone pixels far outside the others, as a camera's hot ones."""
    low, high, marks = float(values.min()), float(values.max()), (*_NO_DATA, no_data)
    if low in marks or high in marks or max(-low, high) > _HUGE:
        is_data = ~np.isin(values, marks) & (np.abs(values, dtype=np.float64) <= _HUGE)
        if not is_data.any():
            return None
        values = values[is_data][None]
        low, high = float(values.min()), float(values.max())
    if values.shape[1] > 1:
        left, right = values[:, :-1], values[:, 1:]
        inner = float(np.maximum(left, right).min()), float(np.minimum(left, right).max())
        if 0 < 2 * (inner[1] - inner[0]) < high - low:
            low, high = inner
    return Extent(low, high, white(values.dtype))


def measured_range(extents: Collection[Extent]) -> Range:
    """From the lowest value to the highest, or the type's range if they fill half of it.

    A few images that would leave the others a sliver of the range do not count.
    """
    lows, highs, whites = np.array(list(extents)).T
    odd = min(max(1, int(_ODD_SHARE * len(lows))), (len(lows) - 1) // 2)
    low, high = np.sort(lows)[odd], np.sort(highs)[-1 - odd]
    reach = _ODD_SPANS * (high - low) or np.inf
    counts = (lows >= low - reach) & (highs <= high + reach)
    low, high, top = map(float, (lows[counts].min(), highs[counts].max(), whites[counts].max()))
    if low == high or (low >= 0 and high <= top and 2 * (high - low) >= top):
        return min(low, 0.0), max(high, top)
    return low, high


def check_type_range(extents: Collection[Extent]) -> None:
    """For a run with no range: refuse images whose type's range is plainly not their own."""
    lows, highs, whites = np.array(list(extents)).T
    is_outside = (lows < -0.1 * whites) | (highs > 1.1 * whites)
    is_dim = (highs > 0) & (highs <= _DIMMEST * whites)
    if 2 * (is_outside | is_dim).sum() > len(lows):
        raise UserError(
            f"the run learnt from 8-bit images, and these have more bits, with values from "
            f"{lows.min():g} to {highs.max():g}; give the values of black and white as "
            "--intensity-range LOW,HIGH: 0,4095 for a camera of 12 bits, 0,65535 for one of 16"
        )


def to_eight_bits(values: np.ndarray, within: Range) -> np.ndarray:
    """Values outside the range are clipped."""
    low, high = within
    with np.errstate(over="ignore"):
        scaled = (values.astype(np.result_type(values, np.float32)) - low) * (255 / (high - low))
    return scaled.round().clip(0, 255).astype(np.uint8)


def note_range(extents: Mapping[str, Extent], within: Range | None, problems: Problems) -> None:
    """Tell the user the range, and the images that it does not suit."""
    span = "by their type's range" if within is None else "from {:g} to {:g}".format(*within)
    problems.note(f"Scaling {len(extents):,} images of more than 8 bits {span}")
    for name, each in extents.items():
        low, high = within or (0, each.white)
        kept = min(each.high, high) - max(each.low, low)
        if each.high > each.low and kept < _FEWEST_LEVELS * (high - low) / 255:
            problems.note("Images that are nearly blank in that range; see --intensity-range", name)
        elif kept < 0.9 * (each.high - each.low):
            problems.note("Images with values well outside that range, which are clipped", name)
