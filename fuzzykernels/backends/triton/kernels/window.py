"""Sums of probabilities over each pixel's window: down the columns, and then along the rows."""

import torch
import triton
import triton.language as tl
from torch import Tensor

from fuzzykernels.backends.interface import Call
from fuzzykernels.backends.triton.blocks.softmax import load_scores, softmax
from fuzzykernels.backends.triton.blocks.tiles import in_mask, store, tile_at
from fuzzykernels.backends.triton.launching import kernel, launch, plan_rows
from fuzzykernels.backends.triton.plans import divide_up

_OPTIONS = {"num_warps": 4}
_ROWS, _COLUMNS = 8, tl.constexpr(128)


@kernel("mask", "batch", "images")
def plane_probabilities(
    view: tl.tensor,
    strides: tl.tuple,
    mask: tl.tensor,
    out: tl.tensor,
    batch: tl.int64,
    images: tl.int64,
    FROM_LOGITS: tl.constexpr,
    T: tl.constexpr,
) -> None:
    tile, entry, is_present = tile_at(tl.program_id(0).to(tl.int64), batch, images, T)
    is_counted = in_mask(mask, entry, is_present)
    p = load_scores(view, strides, tile, is_counted, FROM_LOGITS, T)
    store(out, tile, is_present, softmax(p, is_counted, T)[0] if FROM_LOGITS else p)


@triton.jit
def _place(height: tl.tensor, width: tl.tensor, ROWS: tl.constexpr) -> tl.tuple:
    """The offset of a program's first row, that row's number, and its columns."""
    across, down = (width + _COLUMNS - 1) // _COLUMNS, (height + ROWS - 1) // ROWS
    number = tl.program_id(0).to(tl.int64)
    top = (number // across % down * ROWS).to(tl.int32)
    x = (number % across * _COLUMNS).to(tl.int32) + tl.arange(0, _COLUMNS)[None, :]
    return (number // (across * down) * height + top) * width + x, top, x


@triton.jit
def _is_below(place: tl.tensor, end: tl.tensor) -> tl.tensor:
    """Unsigned, so that one comparison finds both ends."""
    return place.to(tl.uint32) < end.to(tl.uint32)


@kernel("height", "width")
def sum_down(
    planes: tl.tensor,
    out: tl.tensor,
    height: tl.int64,
    width: tl.int64,
    RADIUS: tl.constexpr,
    ROWS: tl.constexpr,
) -> None:
    """A program's rows share the middle of their windows, which is read and added once."""
    offset, top, x = _place(height, width, ROWS)
    row, end = tl.arange(0, ROWS)[:, None], tl.where(x < width, height, 0)
    middle, sums = tl.full((1, _COLUMNS), 0, tl.float32), tl.full((ROWS, _COLUMNS), 0, tl.float32)
    for u in tl.static_range(-RADIUS, RADIUS + ROWS):
        values = tl.load(planes + offset + u * width, _is_below(top + u, end), 0.0)
        if u >= ROWS - 1 - RADIUS and u <= RADIUS:
            middle += values
        else:
            sums = tl.where((row >= u - RADIUS) & (row <= u + RADIUS), sums + values, sums)
    tl.store(out + offset + row * width, sums + middle, top + row < end)


@kernel("height", "width")
def sum_across(
    planes: tl.tensor,
    out: tl.tensor,
    height: tl.int64,
    width: tl.int64,
    RADIUS: tl.constexpr,
    ROWS: tl.constexpr,
) -> None:
    """Each value is read again from the first cache, and none is subtracted."""
    offset, top, x = _place(height, width, ROWS)
    row = tl.arange(0, ROWS)[:, None]
    offset, end = offset + row * width, tl.where(top + row < height, width, 0)
    sums = tl.full((ROWS, _COLUMNS), 0, tl.float32)
    for u in tl.static_range(-RADIUS, RADIUS + 1):
        sums += tl.load(planes + offset + u, _is_below(x + u, end), 0.0)
    tl.store(out + offset, sums, x < end)


def window_sums(call: Call, out: Tensor) -> None:
    view, (images, classes, height, width) = call.anchor, out.shape
    plan, strides, *sizes = plan_rows(call, view)
    launch(
        plane_probabilities,
        out,
        plan.tiles,
        plan.options,
        *(view, strides[0], call.mask, out, *sizes, bool(call.from_logits), plan.tiling),
    )
    if not call.radius:
        return
    columns = torch.empty_like(out)
    programs = images * classes * divide_up(height, _ROWS) * divide_up(width, _COLUMNS.value)
    shape = (height, width, call.radius, _ROWS)
    launch(sum_down, out, programs, _OPTIONS, out, columns, *shape)
    launch(sum_across, out, programs, _OPTIONS, columns, out, *shape)
