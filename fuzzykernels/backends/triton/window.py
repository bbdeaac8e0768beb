"""Sums of probabilities over each pixel's window: down the columns, and then along the rows."""

import torch
import triton.language as tl
from torch import Tensor

from fuzzykernels.backends.kinds import Inputs, Options
from fuzzykernels.backends.triton.launching import kernel, launch, plan_rows
from fuzzykernels.backends.triton.plans import divide_up
from fuzzykernels.backends.triton.softmax import load_scores, softmax
from fuzzykernels.backends.triton.tiles import in_mask, store, tile_at

_OPTIONS = {"num_warps": 4}
_ROWS, _COLUMNS = 8, 128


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
    p = load_scores(view, strides, tile, is_counted, FROM_LOGITS)
    store(out, tile, is_present, softmax(p, is_counted, T)[0] if FROM_LOGITS else p)


@kernel("height", "width")
def sum_neighbours(
    planes: tl.tensor,
    out: tl.tensor,
    height: tl.int64,
    width: tl.int64,
    RADIUS: tl.constexpr,
    DOWN: tl.constexpr,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
) -> None:
    """Along one axis. Each value is read again from the first cache, and none is subtracted."""
    across, down = (width + COLUMNS - 1) // COLUMNS, (height + ROWS - 1) // ROWS
    number = tl.program_id(0).to(tl.int64)
    x = (number % across * COLUMNS).to(tl.int32) + tl.arange(0, COLUMNS)[None, :]
    y = (number // across % down * ROWS).to(tl.int32) + tl.arange(0, ROWS)[:, None]
    offset = (number // (across * down) * height + y) * width + x
    is_inside = (x < width) & (y < height)
    along, step = y if DOWN else x, width if DOWN else 1
    # Unsigned, so that one comparison finds both ends.
    end = tl.where(x < width if DOWN else y < height, height if DOWN else width, 0).to(tl.uint32)
    sums = tl.full((ROWS, COLUMNS), 0, tl.float32)
    for u in tl.static_range(-RADIUS, RADIUS + 1):
        sums += tl.load(planes + offset + u * step, (along + u).to(tl.uint32) < end, 0.0)
    tl.store(out + offset, sums, is_inside)


def window_sums(inputs: Inputs, options: Options, out: Tensor) -> None:
    view, (images, classes, height, width) = inputs.anchor, out.shape
    plan, strides, *sizes = plan_rows(options, view)
    launch(
        plane_probabilities,
        out,
        plan.tiles,
        plan.options,
        *(view, strides[0], inputs.mask, out, *sizes, bool(options.from_logits), plan.tiling),
    )
    if not options.radius:
        return
    columns = torch.empty_like(out)
    programs = images * classes * divide_up(height, _ROWS) * divide_up(width, _COLUMNS)
    for tensors, down in (((out, columns), True), ((columns, out), False)):
        shape = (height, width, options.radius, down, _ROWS, _COLUMNS)
        launch(sum_neighbours, out, programs, _OPTIONS, *tensors, *shape)
