"""Cross-entropy and the most probable class of logits that are upsampled in registers.

A cell is the space between two neighbouring inputs, or beyond the first or the last. A tile's rows
are pixels one above the other, which walk along a run of cells. For the gradient, a program owns a
run of one input row, and takes all the pixels that touch it. It shares them with its neighbours,
and so needs no atomics.

An `axis` is its inputs and outputs, then `step`, `offset` and `unit`: output n lies
(step · n + offset) / unit cells from the start.
"""

import triton
import triton.language as tl
from torch import Tensor

from fuzzykernels.backends.interface import Backward, Call
from fuzzykernels.backends.triton.blocks.labels import (
    smoothed_cross_entropy,
    store_top_class,
    target_of,
    top_class,
)
from fuzzykernels.backends.triton.blocks.terms import (
    SUPERVISED,
    UNSUPERVISED,
    coefficient_of,
    empty_tallies,
    grad_output_at,
    grad_strides,
    store_tally,
)
from fuzzykernels.backends.triton.blocks.tiles import columns, offsets, store, weight_at
from fuzzykernels.backends.triton.launching import disguised, kernel, launch, layout_of, stride
from fuzzykernels.backends.triton.plans import upsampled_plan

_SIZES = ("images", "height", "width", "out_height", "out_width", "align_corners", "run")
_SMALL = ("logits", "labels", "mask", "sample_weight", "class_weight", "ignore_index", *_SIZES)


@triton.jit
def _axis(inputs: tl.tensor, outputs: tl.tensor, align_corners: tl.tensor) -> tl.tuple:
    is_aligned = (align_corners != 0) & (inputs > 1)
    unit = tl.where(is_aligned, tl.maximum(outputs - 1, 1), 2 * outputs)
    step = tl.where(is_aligned, inputs - 1, 2 * inputs)
    return inputs, outputs, step, tl.where(is_aligned, unit, inputs + outputs), unit


@triton.jit
def _first(cell: tl.tensor, axis: tl.tuple) -> tl.tuple:
    """The first output in or after a cell, and how many parts of a `unit` past its start it is."""
    before = cell.to(tl.int64) * axis[4] - axis[3]
    output = tl.minimum(tl.maximum(before + (axis[2] - 1), 0) // axis[2], axis[1])
    return output.to(tl.int32), (output * axis[2] - before).to(tl.int32)


@triton.jit
def _weights(cell: tl.tensor, past: tl.tensor, axis: tl.tuple) -> tl.tuple:
    """On a cell's near and far input. An outer cell has the same input twice."""
    past = tl.where((cell == 0) | (cell == axis[0]), 0, past)
    share = tl.div_rn(1.0, axis[4].to(tl.float32))
    return tl.where(past == 0, 1.0, (axis[4] - past) * share), past * share


@triton.jit
def _ends(
    image: tl.tuple,
    rows: tl.tuple,
    cell: tl.tensor,
    down: tl.tuple,
    across: tl.tuple,
    T: tl.constexpr,
) -> tl.tuple:
    """The logits at a cell's left and right end, for `rows`: their cells, weights and presence.

    `image` is its start and the two tuples of strides. A weight of 0 never meets a logit.
    """
    top = tl.maximum(rows[0] - 1, 0) * stride(image[1], 2)
    bottom = tl.minimum(rows[0], down[0] - 1) * stride(image[1], 2)
    column = columns(T)
    is_wanted, classes = rows[3] & (column < T.classes), column * stride(image[1], 1)
    ends = ()
    for side in tl.static_range(2):
        start = image[0] + tl.minimum(tl.maximum(cell - 1 + side, 0), across[0] - 1) * image[2]
        above = tl.load(start + offsets(top, classes, T), is_wanted, float("-inf"))
        below = tl.load(start + offsets(bottom, classes, T), is_wanted & (rows[2] != 0), 0.0)
        end = tl.fma(rows[2], below.to(tl.float32), rows[1] * above.to(tl.float32))
        ends += (end,)  # type: ignore[assignment]
    return ends


@triton.jit
def _label(
    labels: tl.tensor, line: tl.tensor, x: tl.tensor, is_present: tl.tensor, across: tl.tuple
) -> tl.tensor:
    """Asked for a pixel ahead, so that it has arrived when it is needed."""
    return tl.load(labels + line + tl.minimum(x, across[1] - 1), is_present, -1)


@triton.jit
def _blended(ends: tl.tuple, weights: tl.tuple) -> tl.tensor:
    near = weights[0] * ends[0]
    return tl.where(weights[1] == 0, near, tl.fma(weights[1], ends[1], near))


@kernel(*_SMALL, "tallies", "row_values")
def upsampled_forward(
    logits: tl.tensor,
    strides: tl.tuple,
    column_stride: tl.tuple,
    labels: tl.tensor,
    mask: tl.tensor,
    sample_weight: tl.tensor,
    class_weight: tl.tensor,
    ignore_index: tl.int64,
    smoothing: tl.tensor,
    images: tl.int32,
    height: tl.int32,
    width: tl.int32,
    out_height: tl.int32,
    out_width: tl.int32,
    align_corners: tl.int32,
    run: tl.int32,
    T: tl.constexpr,
    tallies: tl.tensor,
    row_values: tl.tensor,
) -> None:
    """`row_values` gets losses. With no `tallies` it gets confidences, and `labels` is written."""
    down, across = _axis(height, out_height, align_corners), _axis(width, out_width, align_corners)
    given = labels, ignore_index, class_weight, smoothing
    runs, bands = width // run + 1, tl.cdiv(out_height, T.rows)
    losses = tl.full((1, T.rows, 1), 0, tl.float64)
    divisors, task = losses, tl.program_id(0)
    while task < images * bands * runs:
        number, cell = task // runs // bands, task % runs * run
        y = task // runs % bands * T.rows + tl.arange(0, T.rows)[None, :, None]
        place = y.to(tl.int64) * down[2] + down[3]
        row_cell, is_present = (place // down[4]).to(tl.int32), y < out_height
        upright = _weights(row_cell, (place - row_cell.to(tl.int64) * down[4]).to(tl.int32), down)
        rows = row_cell, upright[0], upright[1], is_present
        image = logits + number * stride(strides, 0), strides, stride(column_stride, 0)
        line = (number.to(tl.int64) * out_height + y) * out_width
        x, past = _first(cell, across)
        last = tl.minimum(cell + run, width + 1)
        label = _label(labels, line, x, is_present, across)
        while cell < last:
            ends = _ends(image, rows, cell, down, across, T)
            while (past < across[4]) & (x < out_width):
                scores = _blended(ends, _weights(cell, past, across))
                if tallies is None:
                    store_top_class(labels, row_values, line + x, is_present, top_class(scores, T))
                else:
                    weight = weight_at(mask, sample_weight, line + x, is_present)
                    target = target_of(label, given, weight, T)
                    label = _label(labels, line, x + 1, is_present, across)
                    loss = smoothed_cross_entropy(scores, target, given, T)[0]
                    loss = tl.where(target[1] != 0, target[1] * loss, 0.0)
                    losses += loss
                    divisors += target[1] * target[2]
                    if row_values is not None:
                        tl.store(row_values + line + x, loss, is_present)
                x, past = x + 1, past + across[2]
            cell, past = cell + 1, past - across[4]
        task += tl.num_programs(0)
    if tallies is not None:
        store_tally(tallies, SUPERVISED, tl.sum(losses), tl.sum(divisors))
        store_tally(tallies, UNSUPERVISED, 0.0, 0.0)


@kernel(*_SMALL, "gradient", "grad_output", "saved")
def upsampled_backward(
    logits: tl.tensor,
    strides: tl.tuple,
    column_stride: tl.tuple,
    labels: tl.tensor,
    mask: tl.tensor,
    sample_weight: tl.tensor,
    class_weight: tl.tensor,
    ignore_index: tl.int64,
    smoothing: tl.tensor,
    images: tl.int32,
    height: tl.int32,
    width: tl.int32,
    out_height: tl.int32,
    out_width: tl.int32,
    align_corners: tl.int32,
    run: tl.int32,
    T: tl.constexpr,
    gradient: tl.tensor,
    grad_output: tl.tensor,
    output_strides: tl.tuple,
    saved: tl.tensor,
    scale: tl.float32,
) -> None:
    down, across = _axis(height, out_height, align_corners), _axis(width, out_width, align_corners)
    given, runs = (labels, ignore_index, class_weight, smoothing), tl.cdiv(width, run)
    task = tl.program_id(0)
    number, own_row, first = task // runs // height, task // runs % height, task % runs * run
    image = logits + number * stride(strides, 0), strides, stride(column_stride, 0)
    top, top_past = _first(own_row, down)
    end, plane = _first(own_row + 2, down)[0], height.to(tl.int64) * width
    out = gradient + number.to(tl.int64) * T.classes * plane + own_row.to(tl.int64) * width
    upstream = tl.load(grad_output) if output_strides is None else 1.0
    coefficient = coefficient_of(saved, SUPERVISED, None, upstream, scale)
    column, within = columns(T), tl.arange(0, T.rows)[None, :, None]
    # The gradients of the inputs at the cell's two ends, before the sum over the tile's rows.
    left = tl.full((T.chunks, T.rows, T.width), 0, tl.float32)
    cell = first
    cell_x, cell_past = _first(first, across)
    while cell <= tl.minimum(first + run, width):
        right = tl.full((T.chunks, T.rows, T.width), 0, tl.float32)
        x, past, row = cell_x, cell_past, top
        while row < end:
            y = row + within
            place, is_present = top_past + (y - top) * down[2], y < end
            is_below = place >= down[4]
            row_cell = own_row + is_below.to(tl.int32)
            upright = _weights(row_cell, tl.where(is_below, place - down[4], place), down)
            rows = row_cell, upright[0], upright[1], is_present
            ends = _ends(image, rows, cell, down, across, T)
            share = coefficient * tl.where(is_below | (row_cell == 0), upright[0], upright[1])
            line = y.to(tl.int64) * out_width
            start = number.to(tl.int64) * out_height * out_width + line
            x, past = cell_x, cell_past
            label = _label(labels, start, x, is_present, across)
            while (past < across[4]) & (x < out_width):
                weight = weight_at(mask, sample_weight, start + x, is_present)
                target, sideways = target_of(label, given, weight, T), _weights(cell, past, across)
                label = _label(labels, start, x + 1, is_present, across)
                slope = share * target[1]
                if output_strides is not None:
                    slope *= grad_output_at(
                        grad_output, output_strides, (line + x, number), is_present
                    )
                own = smoothed_cross_entropy(_blended(ends, sideways), target, given, T)[1]
                own = tl.where((slope != 0) & (target[1] != 0), slope * own, 0.0)
                left = tl.fma(sideways[0], own, left)
                right = tl.fma(tl.where(cell == 0, 1.0, sideways[1]), own, right)
                x, past = x + 1, past + across[2]
            row += T.rows
        tile = 0, 0, column, column * plane + (cell - 1), column < T.classes
        store(out, tile, cell > first, tl.sum(left, 1, keep_dims=True))
        left, cell, cell_x, cell_past = right, cell + 1, x, past - across[4]


def _planned(call: Call, is_backward: bool) -> tuple[int, dict[str, object], tuple[object, ...]]:
    """The programs, Triton's options, and the arguments that both kernels share."""
    logits, size = call.anchor, call.labels.shape[1:]
    layout_of(logits)  # which refuses a tensor with no memory
    (images, classes, *sides), (*strides, column_stride) = logits.shape, logits.stride()
    plan, run = upsampled_plan(images, classes, *sides, size[0], is_backward)
    arguments = (
        *(logits, disguised(*strides), disguised(column_stride, 0, 0), call.labels, call.mask),
        *(call.sample_weight, call.class_weight, call.ignore_index),
        float(call.label_smoothing) or None,
        *(images, *sides, *size, int(call.align_corners), run, plan.tiling),
    )
    return plan.tiles if is_backward else plan.parts, plan.options, arguments


def upsampled_sums(call: Call, rows: Tensor | None) -> Tensor:
    """Return the tallies, and fill ``rows``."""
    programs, options, arguments = _planned(call, False)
    tallies = empty_tallies(call.anchor, programs)
    launch(upsampled_forward, tallies, programs, options, *arguments, tallies, rows)
    return tallies


def upsampled_top_classes(call: Call, confidence: Tensor) -> None:
    programs, options, arguments = _planned(call, False)
    launch(upsampled_forward, confidence, programs, options, *arguments, None, confidence)


def upsampled_gradient(call: Call, given: Backward) -> None:
    (grad_output,) = given.grad_outputs
    assert grad_output is not None
    programs, options, arguments = _planned(call, True)
    upstream = grad_output, grad_strides(grad_output, True), given.saved, float(given.scale)
    launch(
        upsampled_backward,
        grad_output,
        programs,
        options,
        *arguments,
        given.gradients[0],
        *upstream,
    )
