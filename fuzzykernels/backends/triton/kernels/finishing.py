"""From partial sums to the losses and the coupling matrices."""

import torch
import triton.language as tl
from torch import Tensor

from fuzzykernels.backends.interface import SAVED_HEADER, Call, Losses
from fuzzykernels.backends.triton.blocks.information import (
    ROW_SUMS,
    add_joints,
    apply_floor,
    couple,
    summarise,
)
from fuzzykernels.backends.triton.blocks.terms import add_tallies, value_of, write_terms
from fuzzykernels.backends.triton.launching import kernel, launch, numbers
from fuzzykernels.backends.triton.plans import SPARE_REGISTERS, WIDEST_JOINT, divide_up

# A program's rows of a joint, and the parts and the row sums that it adds at a time. A wide joint
# is read down its columns too, where eight rows fill a 32-byte sector.
NARROW, WIDE = (2, 8, 128), (8, 1, 512)
# A few programs add up a joint's parts. Past this many, as for pixels, torch's sum is quicker.
_MOST_PARTS = 384
_OPTIONS = {"num_warps": 8, **SPARE_REGISTERS}


@kernel(
    *("supervised_weight", "unsupervised_weight", "marginal_weight"),
    *("parts", "average", "heads", "classes"),
)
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
    average: tl.int32,
    heads: tl.int32,
    classes: tl.int32,
    SPAN: tl.constexpr,
) -> None:
    """The first program writes the losses, and each other one a stretch of a coupling matrix."""
    program = tl.program_id(0)
    weight, floor = value_of(marginal_weight).to(tl.float64), tl.full((), log_floor, tl.float64)
    if program == 0:
        supervised, labelled, unsupervised, compared = add_tallies(tallies, parts)
        if row_sums is not None:
            AT_ONCE: tl.constexpr = (1024 + SPAN - 1) // SPAN
            first = tl.full((), 0, tl.int32)
            while first < heads:
                head = first + tl.arange(0, AT_ONCE)[:, None]
                last = tl.minimum(head, heads - 1)
                loss = summarise(row_sums, last, weight, floor, classes, SPAN)[0]
                unsupervised += tl.sum(tl.where(head < heads, loss, 0.0))
                if heads_out is not None:
                    tl.store(heads_out + head, loss, head < heads)
                first += AT_ONCE
            compared += heads
        sums = supervised, labelled, unsupervised, compared
        write_terms(sums, saved, out, (supervised_weight, unsupervised_weight), average)
    elif row_sums is not None:
        couple(program - 1, saved, row_sums, weight, floor, classes, SPAN)


def finish(call: Call, tallies: Tensor, joints: Tensor | None, out: Losses) -> Tensor:
    total, supervised, unsupervised = call.as_terms(out)
    per_head = None
    if call.has_row_losses:
        supervised = None
    elif unsupervised is not None and unsupervised.dim():
        unsupervised, per_head = None, unsupervised
    parts, heads, classes, _ = (0, 0, 0, 0) if joints is None else joints.shape
    if joints is not None and parts > _MOST_PARTS:
        joints, parts = joints.sum(0, keepdim=True), 1
    saved = tallies.new_empty(SAVED_HEADER + heads * classes * classes, dtype=torch.float32)
    # A narrow joint came from `store_joint` in symmetric parts, a wide one from BLAS in one.
    is_narrow, row_sums = classes <= WIDEST_JOINT, None
    rows, parts_at_once, span = NARROW if is_narrow else WIDE
    if joints is not None:
        bands = heads * divide_up(classes, rows)
        row_sums = tallies.new_empty(heads * ROW_SUMS * classes)
        shape = parts, heads, classes, rows, parts_at_once, is_narrow
        launch(add_joints, saved, bands, _OPTIONS, joints, saved, row_sums, *shape)
        # The k² entries below a floor f move the loss by less than k² f. Only IID_loss sets f.
        if (floor := call.log_floor) * classes * classes > 1e-8:
            launch(apply_floor, saved, bands, _OPTIONS, saved, row_sums, floor, classes, rows)
    launch(
        conclude,
        saved,
        1 + heads * divide_up(classes * classes, 2 * span),
        _OPTIONS,
        *(tallies, saved, row_sums, (total, supervised, unsupervised), per_head),
        *numbers(call.supervised_weight, call.unsupervised_weight, call.marginal_weight),
        *(call.log_floor, tallies.shape[0], int(call.reduction == "mean")),
        *(heads, classes, span),
    )
    return saved
