"""From partial sums to the losses and the coupling matrices."""

import torch
import triton
import triton.language as tl
from torch import Tensor

from fuzzykernels.backends.interface import SAVED_HEADER, Terms, Weights
from fuzzykernels.backends.triton.information import (
    ROW_SUMS,
    add_joints,
    apply_floor,
    couple,
    summarise,
)
from fuzzykernels.backends.triton.launching import launch
from fuzzykernels.backends.triton.plans import BAND_WARPS, WIDEST_JOINT, band_plan, divide_up
from fuzzykernels.backends.triton.terms import (
    SUPERVISED,
    UNSUPERVISED,
    add_tallies,
    value_of,
    write_term,
)

_PARTS_AT_ONCE = 8


@triton.jit(do_not_specialize=["parts"])
def conclude(
    tallies: tl.tensor,
    saved: tl.tensor,
    row_sums: tl.tensor,
    total_out: tl.tensor,
    supervised_out: tl.tensor,
    unsupervised_out: tl.tensor,
    heads_out: tl.tensor,
    supervised_weight: tl.tensor,
    unsupervised_weight: tl.tensor,
    marginal_weight: tl.tensor,
    log_floor: tl.float64,
    parts: tl.int64,
    AVERAGE: tl.constexpr,
    HEADS: tl.constexpr,
    CLASSES: tl.constexpr,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
    SPAN: tl.constexpr,
) -> None:
    """The first program writes the losses, and each other one a band of a coupling matrix."""
    program = tl.program_id(0)
    weight, floor = value_of(marginal_weight), tl.full((), log_floor, tl.float64)
    if program == 0:
        supervised, labelled, unsupervised, compared = add_tallies(tallies, parts)
        if row_sums is not None:
            AT_ONCE: tl.constexpr = (256 + SPAN - 1) // SPAN
            for first in range(0, HEADS, AT_ONCE):
                head = first + tl.arange(0, AT_ONCE)[:, None]
                last = tl.minimum(head, HEADS - 1)
                loss = summarise(row_sums, last, weight, floor, CLASSES, SPAN)[0]
                unsupervised += tl.sum(tl.where(head < HEADS, loss, 0.0))
                if heads_out is not None:
                    tl.store(heads_out + head, loss, head < HEADS)
            compared += HEADS
        total = write_term(
            supervised_out, saved, SUPERVISED, supervised, labelled, supervised_weight, AVERAGE
        ) + write_term(
            unsupervised_out,
            saved,
            UNSUPERVISED,
            unsupervised,
            compared,
            unsupervised_weight,
            AVERAGE,
        )
        if total_out is not None:
            tl.store(total_out, total)
    elif row_sums is not None:
        couple(program - 1, saved, row_sums, weight, floor, CLASSES, ROWS, COLUMNS, SPAN)


def finish(
    tallies: Tensor, joints: Tensor | None, weights: Weights, average: bool, out: Terms
) -> Tensor:
    total, supervised, unsupervised = out
    per_head = None
    if unsupervised is not None and unsupervised.dim():
        unsupervised, per_head = None, unsupervised
    parts, heads, classes, _ = (0, 0, 0, 0) if joints is None else joints.shape
    saved = tallies.new_empty(SAVED_HEADER + heads * classes * classes, dtype=torch.float32)
    rows, columns, span = band_plan(classes)
    bands, row_sums = heads * divide_up(classes, rows), None
    if joints is not None:
        row_sums = tallies.new_empty(heads * ROW_SUMS * classes)
        # A narrow joint came from `sum_pairs` in symmetric parts, a wide one from BLAS in one.
        is_narrow = classes <= WIDEST_JOINT
        shape = (classes, rows, columns)
        launch(
            add_joints,
            saved,
            bands,
            BAND_WARPS,
            *(joints, saved, row_sums, parts, heads, *shape),
            *(_PARTS_AT_ONCE if is_narrow else 1, is_narrow),
        )
        # The k² entries below a floor f move the loss by less than k² f. Only IID_loss sets f.
        if weights.log_floor * classes * classes > 1e-8:
            launch(
                apply_floor, saved, bands, BAND_WARPS, saved, row_sums, weights.log_floor, *shape
            )
    launch(
        conclude,
        saved,
        1 + bands,
        BAND_WARPS,
        *(tallies, saved, row_sums, total, supervised, unsupervised, per_head, *weights),
        *(tallies.shape[0], average, heads, classes, rows, columns, span),
    )
    return saved
