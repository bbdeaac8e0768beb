"""How rows are spread over programs.

A plan depends on shapes alone, not on the GPU, so the order of every sum does too. A kernel is
compiled for its heads and classes, which a model never changes, and takes any batch.
"""

import functools
from typing import NamedTuple

WIDEST_JOINT = 128
BAND_WARPS = 8

# Several waves on the largest GPU, and few enough tallies for one program to add up.
_MOST_TALLIES = 4096
_ENOUGH_JOINTS = 256
_WIDEST_BLOCK = 64
# A part of a joint is summed in float32, so its error grows with its rows.
_MOST_ROWS_OF_A_PART = 128

# The rows and warps of a program with a joint, by its width. `tl.dot` needs 16 on every side.
_JOINT_TILES = {16: (32, 4), 32: (32, 4), 64: (16, 8), 128: (16, 8)}


class Plan(NamedTuple):
    """A tile of ``rows`` by ``width``, and the programs of a pass that sums and one that maps."""

    rows: int
    width: int
    warps: int
    summing: int
    mapping: int
    # The sides of the blocks in which a joint is summed. One block has no second side.
    low: int = 0
    high: int = 0


def divide_up(value: int, step: int) -> int:
    return -(-value // step)


def power_of_two(value: int) -> int:
    """The least that is not below ``value``."""
    return 1 << max(value - 1, 0).bit_length()


def _row_tile(width: int) -> tuple[int, int]:
    """Triton spreads a row over all the warps it can, and sums across warps need barriers."""
    if width <= 32:
        return 1024 // width, 4
    return (512 // width, 1) if width <= 512 else (1, width // 256)


@functools.lru_cache(maxsize=256)
def row_plan(items: int, classes: int) -> Plan:
    """Without a joint, the rows of all heads are one list, in the order of memory."""
    width = power_of_two(classes)
    rows, warps = _row_tile(width)
    tiles = divide_up(items, rows)
    return Plan(rows, width, warps, min(max(tiles, 1), _MOST_TALLIES), tiles)


@functools.lru_cache(maxsize=256)
def joint_plan(batch: int, heads: int, classes: int) -> Plan:
    """With a joint, a program has one head."""
    width = max(power_of_two(classes), 16)
    rows, warps = _JOINT_TILES[width]
    # Each part costs a k×k matrix, written and read again, so it should not have too few rows.
    wanted = min(max(batch * heads // _ENOUGH_JOINTS, classes // 2), _MOST_ROWS_OF_A_PART)
    tiles = divide_up(batch, rows)
    parts = max(divide_up(tiles, divide_up(wanted, rows)), 1)
    low = min(width, _WIDEST_BLOCK)
    high = max(power_of_two(classes - low), 16) if classes > low else 0
    return Plan(rows, width, warps, parts * heads, tiles * heads, low, high)


def _band_tile(width: int) -> tuple[int, int]:
    if width <= WIDEST_JOINT:
        return 32 * BAND_WARPS // width, width
    # A wide joint is read down its columns too, where eight rows fill a 32-byte sector.
    return 8, 128


@functools.cache
def band_plan(classes: int) -> tuple[int, int, int]:
    """A program's rows of a joint, its columns at a time, and the row sums it adds at a time."""
    width = max(power_of_two(classes), 16)
    return *_band_tile(width), min(width, 1024)
