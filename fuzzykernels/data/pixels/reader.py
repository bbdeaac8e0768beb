"""All that an image's pixels depend on, beside its own file."""

import math
from typing import NamedTuple

from fuzzykernels.errors import UserError

VERSION = 3
STACKS = ("max", "mean", "middle", "first", "channels")

Range = tuple[float, float]


class Reader(NamedTuple):
    """A run stores these, and keeps its ``version``.

    Version 1 scales each image by a range of its own. Up to version 2, only a first page is read.
    """

    range: Range | None = None  # black and white in images of more than 8 bits; None: their type's
    stack: str | None = None
    channels: tuple[int, ...] = ()  # counted from 1
    version: int = VERSION


def parse_range(text: str) -> Range:
    """The value of ``--intensity-range``."""
    try:
        low, high = map(float, text.split(","))
    except ValueError:
        low = high = math.nan
    if not 0 < high - low < math.inf:
        raise UserError(f"--intensity-range is {text!r}; give a low and a higher value, as 0,4095")
    return low, high


def parse_channels(text: str) -> tuple[int, ...]:
    """The value of ``--channels``."""
    try:
        numbers = tuple(map(int, text.split(",")))
    except ValueError:
        numbers = (0,)
    if min(numbers) < 1 or len(numbers) > 3:
        raise UserError(f"--channels is {text!r}; give up to three, counted from 1, as 1,2,4")
    return numbers
