"""One range of values for a data set's deep images, so that they stay comparable in 8 bits."""

import math
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from fuzzykernels.data.problems import Problems
from fuzzykernels.errors import UserError

Range = tuple[float, float]

_FEWEST_LEVELS = 4


class Extent(NamedTuple):
    """The values in one image, and the one that stands for white in its type."""

    low: float
    high: float
    white: float


class Scaling(NamedTuple):
    """How deep images become 8 bits."""

    range: Range | None = None  # None: measure it
    is_per_image: bool = False  # as in runs of the first image reader


def parse_range(text: str) -> Range:
    """The value of ``--intensity-range``."""
    try:
        low, high = map(float, text.split(","))
    except ValueError:
        low = high = math.nan
    if not 0 < high - low < math.inf:
        raise UserError(f"--intensity-range is {text!r}; give a low and a higher value, as 0,4095")
    return low, high


def white(dtype: np.dtype) -> float:
    """The top of a type's usual range."""
    return 1.0 if dtype.kind == "f" else float(np.iinfo(dtype).max)


def extent(values: np.ndarray) -> Extent:
    """Lone pixels far outside the others are left out: a camera's hot one would blank the rest."""
    low, high = float(values.min()), float(values.max())
    if values.shape[1] > 1:
        left, right = values[:, :-1], values[:, 1:]
        inner = float(np.maximum(left, right).min()), float(np.minimum(left, right).max())
        if 0 < 2 * (inner[1] - inner[0]) < high - low:
            low, high = inner
    return Extent(low, high, white(values.dtype))


def measured_range(extents: Mapping[str, Extent]) -> Range | None:
    """From the lowest value to the highest, or the type's range if they fill half of it."""
    if not extents:
        return None
    lows, highs, whites = zip(*extents.values(), strict=True)
    low, high, top = min(lows), max(highs), max(whites)
    if low == high or (low >= 0 and high <= top and 2 * (high - low) >= top):
        return min(low, 0), max(high, top)
    return low, high


def to_eight_bits(values: np.ndarray, within: Range) -> np.ndarray:
    """Values outside the range are clipped."""
    low, high = within
    scaled = (values.astype(np.result_type(values, np.float32)) - low) * (255 / (high - low))
    return scaled.round().clip(0, 255).astype(np.uint8)


def note_range(extents: Mapping[str, Extent], within: Range, problems: Problems) -> None:
    """Tell the user the range, and the images that it does not suit."""
    low, high = within
    problems.note(f"Scaling {len(extents):,} images of more than 8 bits from {low:g} to {high:g}")
    step = (high - low) / 255
    for name, each in extents.items():
        kept = min(each.high, high) - max(each.low, low)
        if each.high > each.low and kept < _FEWEST_LEVELS * step:
            problems.note("Images that are nearly blank in that range; see --intensity-range", name)
        elif kept < 0.9 * (each.high - each.low):
            problems.note("Images with values well outside that range, which are clipped", name)
