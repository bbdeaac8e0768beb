"""The forward pass over the rows of every loss that compares views."""

import torch
import triton
import triton.language as tl
from torch import Tensor

from fuzzykernels.backends.interface import Pair, Terms, Weights, extents
from fuzzykernels.backends.triton.complement import inverse_loss
from fuzzykernels.backends.triton.finishing import finish
from fuzzykernels.backends.triton.joint import add_product, load_slice, store_block
from fuzzykernels.backends.triton.launching import launch, strides_of
from fuzzykernels.backends.triton.plans import joint_plan, row_plan
from fuzzykernels.backends.triton.softmax import (
    cross_entropy,
    if_labelled,
    load_labels,
    load_scores,
    pick,
    softmax,
)
from fuzzykernels.backends.triton.terms import SUPERVISED, UNSUPERVISED, store_tally
from fuzzykernels.backends.triton.tiles import rows_of, tile_of

# Left to choose, ptxas spills inside the loop of a joint in order to stop at 128 registers.
_ALL_REGISTERS = {"maxnreg": 255}


@triton.jit
def counted_rows(
    mask: tl.tensor, negative: tl.tensor, positive: tl.tensor, row: tl.tensor, batch: tl.tensor
) -> tl.tuple:
    """Which rows exist, which are in the mask, and which need the anchor and the positive."""
    is_present = row < batch
    is_counted = is_present
    if mask is not None:
        is_counted = tl.load(mask + row, is_present, 0) != 0
    is_viewed = is_counted
    if positive is not None and negative is not None:
        is_viewed = is_present
    return is_present, is_counted, is_viewed


@triton.jit(do_not_specialize=["batch"])
def sum_pairs(
    anchor: tl.tensor,
    positive: tl.tensor,
    negative: tl.tensor,
    labels: tl.tensor,
    mask: tl.tensor,
    anchor_strides: tl.tuple,
    positive_strides: tl.tuple,
    negative_strides: tl.tuple,
    tallies: tl.tensor,
    joints: tl.tensor,
    row_losses: tl.tensor,
    probabilities: tl.tensor,
    batch: tl.int64,
    FROM_LOGITS: tl.constexpr,
    HEADS: tl.constexpr,
    CLASSES: tl.constexpr,
    ROWS: tl.constexpr,
    WIDTH: tl.constexpr,
    LOW: tl.constexpr,
    HIGH: tl.constexpr,
) -> None:
    """A program takes every so many tiles. With a joint, that step keeps it on one head.

    A wide joint's classes are cut into LOW and HIGH ones, so 70 cost as much as 80, not 128.
    """
    column = tl.arange(0, WIDTH)[None, :]
    losses, counts = tl.full((ROWS, 1), 0, tl.float64), tl.full((ROWS, 1), 0, tl.int32)
    if joints is not None:
        low, lows = tl.arange(0, LOW), tl.full((LOW, LOW), 0, tl.float32)
        if HIGH > 0:
            high, highs = LOW + tl.arange(0, HIGH), tl.full((HIGH, HIGH), 0, tl.float32)
            mixed = tl.full((LOW, HIGH), 0, tl.float32)
        blocks = (batch.to(tl.int64) + (ROWS - 1)) // ROWS * HEADS
    else:
        blocks = (batch.to(tl.int64) * HEADS + (ROWS - 1)) // ROWS
    block = tl.program_id(0).to(tl.int64)
    while block < blocks:
        row, head = rows_of(block, joints is not None, HEADS, ROWS)
        tile = tile_of(row, head, column, HEADS, CLASSES)
        is_present, is_counted, is_viewed = counted_rows(mask, negative, positive, row, batch)
        # All are asked for before any is used, so that they travel together.
        p = load_scores(anchor, anchor_strides, tile, is_viewed, FROM_LOGITS)
        if positive is not None:
            q = load_scores(positive, positive_strides, tile, is_viewed, FROM_LOGITS)
        if negative is not None:
            opposed = load_scores(negative, negative_strides, tile, is_counted, FROM_LOGITS)
        if labels is not None:
            label = load_labels(labels, row, is_present, CLASSES)
            picked = pick(p, column, label)
        if FROM_LOGITS:
            p, of_p = softmax(p, is_viewed)
            if positive is not None:
                q, of_q = softmax(q, is_viewed)
        else:
            of_p, of_q = None, None

        if labels is not None:
            losses += if_labelled(cross_entropy(picked, of_p), label, CLASSES)
            counts += (label >= 0).to(tl.int32)
        if negative is not None:
            # The loss is linear in p, so two views share one pass as their mean.
            mean = p if positive is None else 0.5 * (p + q)
            loss = tl.where(is_counted, inverse_loss(mean, opposed, FROM_LOGITS), 0.0)
            losses += loss
            counts += is_counted.to(tl.int32)
            if row_losses is not None:
                tl.store(row_losses + row * HEADS + head, loss, is_present)

        if HIGH > 0:
            rows = row, head, is_viewed
            p_low = load_slice(anchor, anchor_strides, of_p, rows, low, HEADS, CLASSES)
            q_low = load_slice(positive, positive_strides, of_q, rows, low, HEADS, CLASSES)
            p_high = load_slice(anchor, anchor_strides, of_p, rows, high, HEADS, CLASSES)
            q_high = load_slice(positive, positive_strides, of_q, rows, high, HEADS, CLASSES)
            lows = add_product(lows, tl.trans(p_low), q_low)
            mixed = add_product(mixed, tl.trans(p_low), q_high)
            mixed = add_product(mixed, tl.trans(q_low), p_high)
            highs = add_product(highs, tl.trans(p_high), q_high)
        elif joints is not None:
            lows = add_product(lows, tl.trans(p), q)
        if probabilities is not None:
            wanted = is_present & (column < CLASSES)
            tl.store(probabilities + (head * batch + row) * CLASSES + column, p, wanted)
            tl.store(probabilities + ((HEADS + head) * batch + row) * CLASSES + column, q, wanted)
        block += tl.num_programs(0)

    store_tally(tallies, SUPERVISED, tl.sum(losses), tl.sum(counts))
    store_tally(tallies, UNSUPERVISED, 0.0, 0.0)
    if joints is not None:
        # Only J + Jᵀ matters. Transposing here lets the next step read every part along its rows.
        joint = joints + tl.program_id(0).to(tl.int64) * (CLASSES * CLASSES)
        store_block(joint, low, low, lows + tl.trans(lows), CLASSES)
        if HIGH > 0:
            store_block(joint, low, high, mixed, CLASSES)
            store_block(joint, high, low, tl.trans(mixed), CLASSES)
            store_block(joint, high, high, highs + tl.trans(highs), CLASSES)


def pair_sums(
    pair: Pair, rows: Tensor | None, probabilities: Tensor | None
) -> tuple[Tensor, Tensor | None]:
    anchor, positive, negative, labels, mask, from_logits = pair
    batch, heads, classes = extents(anchor)
    if positive is not None and probabilities is None:
        plan = joint_plan(batch, heads, classes)
        shape = (plan.summing // heads, heads, classes, classes)
        joints = anchor.new_empty(shape, dtype=torch.float32)
    else:
        plan, joints = row_plan(batch * heads, classes), None
    tallies = anchor.new_empty((plan.summing, 4), dtype=torch.float64)
    launch(
        sum_pairs,
        anchor,
        plan.summing,
        plan.warps,
        *(anchor, positive, negative, labels, mask),
        *(strides_of(anchor), strides_of(positive), strides_of(negative)),
        *(tallies, joints, rows, probabilities),
        *(batch, bool(from_logits), heads, classes, plan.rows, plan.width, plan.low, plan.high),
        **({} if joints is None else _ALL_REGISTERS),
    )
    return tallies, joints


def pair_losses(
    pair: Pair, rows: Tensor | None, weights: Weights, average: bool, out: Terms
) -> Tensor:
    return finish(*pair_sums(pair, rows, None), weights, average, out)
