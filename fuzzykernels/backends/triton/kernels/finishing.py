"""From partial sums to the losses and the coupling matrices."""

import torch
import triton.language as tl
from torch import Tensor

from fuzzykernels.backends.interface import SAVED_HEADER, Losses
from fuzzykernels.backends.kinds import Kind, Options, as_terms, has_row_losses
from fuzzykernels.backends.triton.blocks.information import (
    ROW_SUMS,
    add_joints,
    apply_floor,
    couple,
    summarise,
)
from fuzzykernels.backends.triton.blocks.terms import add_tallies, value_of, write_terms
from fuzzykernels.backends.triton.launching import kernel, launch
from fuzzykernels.backends.triton.plans import (
    BAND_WARPS,
    SPARE_REGISTERS,
    WIDEST_JOINT,
    band_plan,
    divide_up,
)

_PARTS_AT_ONCE = 8
# A few programs add up a joint's parts. Past this many, as for pixels, torch's sum is quicker.
_MOST_PARTS = 384
_OPTIONS = {"num_warps": BAND_WARPS, **SPARE_REGISTERS}


@kernel("supervised_weight", "unsupervised_weight", "marginal_weight", "parts")
def conclude(
    tallies: tl.tensor,
    saved: tl.tensor,
    row_sums: tl.tensor,
    out: tl.tuple,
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
    weight, floor = value_of(marginal_weight).to(tl.float64), tl.full((), log_floor, tl.float64)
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
        sums = supervised, labelled, unsupervised, compared
        write_terms(sums, saved, out, (supervised_weight, unsupervised_weight), AVERAGE)
    elif row_sums is not None:
        couple(program - 1, saved, row_sums, weight, floor, CLASSES, ROWS, COLUMNS, SPAN)


def finish(
    kind: Kind, tallies: Tensor, joints: Tensor | None, options: Options, out: Losses
) -> Tensor:
    total, supervised, unsupervised = as_terms(kind, out)
    per_head = None
    if has_row_losses(kind, options):
        supervised = None
    elif unsupervised is not None and unsupervised.dim():
        unsupervised, per_head = None, unsupervised
    parts, heads, classes, _ = (0, 0, 0, 0) if joints is None else joints.shape
    if joints is not None and parts > _MOST_PARTS:
        joints, parts = joints.sum(0, keepdim=True), 1
    saved = tallies.new_empty(SAVED_HEADER + heads * classes * classes, dtype=torch.float32)
    rows, columns, span = band_plan(classes)
    bands, row_sums = heads * divide_up(classes, rows), None
    if joints is not None:
        row_sums = tallies.new_empty(heads * ROW_SUMS * classes)
        # A narrow joint came from `store_joint` in symmetric parts, a wide one from BLAS in one.
        is_narrow = classes <= WIDEST_JOINT
        shape = (classes, rows, columns)
        launch(
            add_joints,
            saved,
            bands,
            _OPTIONS,
            *(joints, saved, row_sums, parts, heads, *shape),
            *(_PARTS_AT_ONCE if is_narrow else 1, is_narrow),
        )
        # The k² entries below a floor f move the loss by less than k² f. Only IID_loss sets f.
        if options.log_floor * classes * classes > 1e-8:
            launch(apply_floor, saved, bands, _OPTIONS, saved, row_sums, options.log_floor, *shape)
    launch(
        conclude,
        saved,
        1 + bands,
        _OPTIONS,
        *(tallies, saved, row_sums, (total, supervised, unsupervised), per_head),
        *(options.supervised_weight, options.unsupervised_weight, options.marginal_weight),
        *(options.log_floor, tallies.shape[0], options.reduction == "mean"),
        *(heads, classes, rows, columns, span),
    )
    return saved
