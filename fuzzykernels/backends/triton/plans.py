"""How rows are spread over programs and lanes.

A plan depends on shapes and types alone, not on the GPU, so the order of every sum does too. A
kernel is compiled for a ``Tiling``, which holds nothing of the batch size.
"""

import functools
from typing import Any, NamedTuple

WIDEST_JOINT = 128
# A longer row is streamed through a tile of the second number of classes, in so many lanes.
WIDEST_ROW, _STREAMED_CLASSES, _STREAMED_LANES = 4096, 8192, 512
# `tl.dot` multiplies at least this many terms at a time.
DOT_DEPTH = 16
# Without a limit, ptxas may spill a few registers of a light kernel to fit one more program.
SPARE_REGISTERS = {"maxnreg": 128}

_WARPS = 4
# A lane's share of a row. More would take too many registers; less, more shuffles an element.
_LANE_CLASSES, _MOST_LANE_CLASSES, _MOST_PLANE_CLASSES = 20, 32, 24
# An upsampled row comes with two ends and their gradients. So many warps fill an H100.
_UPSAMPLED_CLASSES, _UPSAMPLED_WARPS = 10, 4096
# Two waves on the largest GPU, and few enough tallies for one program to add up.
_MOST_TALLIES = 2048
_ONE_WAVE = 528
# An H100 holds 8 warps that sum a large joint on each of its 132 multiprocessors.
_ENOUGH_WARPS = 1056
_WIDEST_BLOCK = 64
# A part of a joint is summed in float32, so its error grows with its terms: with each row, or on
# tensor cores with each tile.
_MOST_ROWS_OF_A_PART, _MOST_ON_TENSOR_CORES = 128, 512


class Tiling(NamedTuple):
    """A tile is ``(chunks, rows, width)``: each row cut into chunks, a lane to each ``vector``.

    Triton gives lanes to the last axes first, so a lane holds a vector of every chunk.
    """

    heads: int
    classes: int
    chunks: int
    rows: int
    width: int
    vector: int
    # A narrow joint's classes are two blocks, so that 70 cost as much as 72, not 128.
    low: int = 0
    high: int = 0
    # The rows are an image's positions. The number of images is then no constant, and `heads` is 1.
    planes: bool = False


class Plan(NamedTuple):
    """A tiling, its number of tiles, the programs of a pass that sums, and Triton's options."""

    tiling: Tiling
    tiles: int
    parts: int
    options: dict[str, Any]

    def backward_programs(self, precomputed: bool) -> int:
        """Few, if they will most likely find the gradients right and return."""
        return min(self.tiles, _ONE_WAVE) if precomputed else self.tiles


def divide_up(value: int, step: int) -> int:
    return -(-value // step)


def power_of_two(value: int) -> int:
    """The least that is not below ``value``."""
    return 1 << max(value - 1, 0).bit_length()


def _vector(classes: int, itemsize: int) -> int:
    """The most elements, up to 16 bytes, that every row's start is aligned to."""
    return min(classes & -classes, 16 // itemsize) if itemsize else 1


def _lanes(classes: int, itemsize: int) -> int:
    """A row stays in one warp while it can, since sums across warps need barriers."""
    # Each strided element also takes two registers for its address.
    weight = classes if itemsize else 2 * classes
    # `tiles.offsets` needs a width of 4.
    fewest = 2 if _vector(classes, itemsize) > 1 else 4
    lanes = min(max(power_of_two(divide_up(weight, _LANE_CLASSES)), fewest), 32)
    return max(lanes, power_of_two(divide_up(weight, _MOST_LANE_CLASSES)))


def _tile_rows(lanes: int, warps: int) -> int:
    return 32 * warps // lanes


@functools.lru_cache(maxsize=256)
def row_plan(batch: int, heads: int, classes: int, itemsize: int) -> Plan:
    """The rows of all heads as one list. ``itemsize`` is 0 for rows that are not dense."""
    vector, padded = _vector(classes, itemsize), max(power_of_two(classes), 4)
    lanes = min(_lanes(classes, itemsize), padded // vector)
    if classes > WIDEST_ROW:
        padded, lanes = _STREAMED_CLASSES, _STREAMED_LANES
    warps, width = max(lanes // 32, _WARPS), lanes * vector
    tiling = Tiling(heads, classes, padded // width, _tile_rows(lanes, warps), width, vector)
    tiles = divide_up(batch * heads, tiling.rows)
    rounds = max(divide_up(tiles, _MOST_TALLIES), 1)
    # Left to fuse products and sums, the compiler could round forward's gradients and backward's
    # differently.
    options = {"num_warps": warps, "enable_fp_fusion": False}
    return Plan(tiling, tiles, max(divide_up(tiles, rounds), 1), options)


@functools.lru_cache(maxsize=256)
def plane_plan(positions: int, images: int, classes: int) -> Plan:
    """Neighbouring lanes take neighbouring positions, and hold all classes while those are few."""
    width = power_of_two(divide_up(classes, _MOST_PLANE_CLASSES))
    rows = max(32 * _WARPS // width, 32)
    tiling = Tiling(1, classes, power_of_two(classes) // width, rows, width, 1, planes=True)
    tiles = divide_up(positions, rows) * images
    parts = max(divide_up(tiles, max(divide_up(tiles, _MOST_TALLIES), 1)), 1)
    return Plan(tiling, tiles, parts, {"num_warps": max(width, _WARPS), "enable_fp_fusion": False})


@functools.lru_cache(maxsize=256)
def upsampled_plan(
    images: int, classes: int, height: int, width: int, out_height: int, is_backward: bool
) -> tuple[Plan, int]:
    """The plan, and the cells of a run. Its tiles are runs, and its rows pixels of one column."""
    # For the gradient, those that touch one input row.
    wanted = power_of_two(divide_up(2 * out_height, height)) if is_backward else 32
    lanes = max(power_of_two(divide_up(classes, _UPSAMPLED_CLASSES)), 32 // wanted, 4)
    rows = max(min(wanted, 32 * _WARPS // lanes), 1)
    tiling = Tiling(1, classes, max(power_of_two(classes) // lanes, 1), rows, lanes, 1)
    warps = rows * lanes // 32
    lines = images * (height if is_backward else divide_up(out_height, rows))
    run = max(divide_up(lines * warps * (width + 1), _UPSAMPLED_WARPS), 2)
    tiles = lines * divide_up(width + (not is_backward), run)
    parts = divide_up(tiles, max(divide_up(tiles, _MOST_TALLIES // 2), 1))
    registers = {"maxnreg": 255} if is_backward and classes > 128 else {}  # or sm_80 spills
    return Plan(tiling, tiles, parts, {"num_warps": warps, **registers}), run


@functools.lru_cache(maxsize=256)
def joint_plan(batch: int, heads: int, classes: int, itemsize: int, planes: bool = False) -> Plan:
    """With a narrow joint, a program has one head."""
    vector, padded = _vector(classes, itemsize), max(power_of_two(classes), DOT_DEPTH)
    lanes = min(_lanes(classes, itemsize), padded // vector)
    low = min(padded, _WIDEST_BLOCK)
    high = max(power_of_two(classes - low), 8) if classes > low else 0
    # A product is dense once a thread has a block of 4 × 4 sums.
    warps, width = min(low // DOT_DEPTH, _WARPS), lanes * vector
    rows = max(_tile_rows(lanes, warps), DOT_DEPTH)
    tiling = Tiling(
        1 if planes else heads, classes, padded // width, rows, width, vector, low, high, planes
    )
    # Each part costs a k×k matrix, written and read again, so it should not have too few rows.
    wanted = max(divide_up(batch, max(_ENOUGH_WARPS // (warps * heads), 1)), classes // 2, 1)
    most = _MOST_ON_TENSOR_CORES if low > DOT_DEPTH else _MOST_ROWS_OF_A_PART
    tiles = divide_up(batch, rows)
    parts = max(divide_up(tiles, divide_up(min(wanted, most), rows)), 1)
    options = {"num_warps": warps, **(SPARE_REGISTERS if low <= 32 else {})}
    return Plan(tiling, tiles * heads, parts * heads, options)
