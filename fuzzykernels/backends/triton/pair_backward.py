"""The backward pass of every loss that compares views.

It computes the softmaxes again, which costs less than writing them and reading them back.
"""

import triton
import triton.language as tl
from torch import Tensor

from fuzzykernels.backends.interface import Gradients, Pair, Terms, extents
from fuzzykernels.backends.triton.complement import inverse_gradients
from fuzzykernels.backends.triton.joint import add_product, load_coupling, load_slice
from fuzzykernels.backends.triton.launching import launch, strides_of
from fuzzykernels.backends.triton.pair_forward import counted_rows
from fuzzykernels.backends.triton.plans import joint_plan, row_plan
from fuzzykernels.backends.triton.softmax import (
    label_gradient,
    load_labels,
    load_scores,
    softmax,
    softmax_backward,
)
from fuzzykernels.backends.triton.terms import SUPERVISED, UNSUPERVISED, coefficient_of, seed_at
from fuzzykernels.backends.triton.tiles import rows_of, store, tile_of

_SLICE = tl.constexpr(16)


@triton.jit(do_not_specialize=["batch"])
def differentiate_pairs(
    anchor: tl.tensor,
    positive: tl.tensor,
    negative: tl.tensor,
    labels: tl.tensor,
    mask: tl.tensor,
    anchor_strides: tl.tuple,
    positive_strides: tl.tuple,
    negative_strides: tl.tuple,
    of_total: tl.tensor,
    of_supervised: tl.tensor,
    of_unsupervised: tl.tensor,
    supervised_strides: tl.tuple,
    unsupervised_strides: tl.tuple,
    anchor_out: tl.tensor,
    positive_out: tl.tensor,
    negative_out: tl.tensor,
    saved: tl.tensor,
    pulls: tl.tensor,
    scale: tl.float32,
    batch: tl.int64,
    FROM_LOGITS: tl.constexpr,
    HEADS: tl.constexpr,
    CLASSES: tl.constexpr,
    ROWS: tl.constexpr,
    WIDTH: tl.constexpr,
) -> None:
    """A program has one tile."""
    column = tl.arange(0, WIDTH)[None, :]
    row, head = rows_of(tl.program_id(0), positive is not None and pulls is None, HEADS, ROWS)
    tile = tile_of(row, head, column, HEADS, CLASSES)
    is_present, is_counted, is_viewed = counted_rows(mask, negative, positive, row, batch)
    p = load_scores(anchor, anchor_strides, tile, is_viewed, FROM_LOGITS)
    if positive is not None:
        q = load_scores(positive, positive_strides, tile, is_viewed, FROM_LOGITS)
    if negative is not None:
        opposed = load_scores(negative, negative_strides, tile, is_counted, FROM_LOGITS)
    if FROM_LOGITS:
        p, of_p = softmax(p, is_viewed)
        if positive is not None:
            q, of_q = softmax(q, is_viewed)
    else:
        of_p, of_q = None, None

    by_p = tl.full((ROWS, WIDTH), 0, tl.float32)
    by_q = by_p
    if positive is not None:
        if pulls is not None:
            wanted = is_present & (column < CLASSES)
            by_q = tl.load(pulls + (head * batch + row) * CLASSES + column, wanted, 0.0)
            by_p = tl.load(pulls + ((HEADS + head) * batch + row) * CLASSES + column, wanted, 0.0)
        elif WIDTH == _SLICE:
            coupling = load_coupling(saved, head, tl.arange(0, WIDTH)[:, None], column, CLASSES)
            by_p, by_q = add_product(by_p, q, coupling), add_product(by_q, p, coupling)
        else:
            rows = row, head, is_viewed
            for first in range(0, CLASSES, _SLICE):
                inner = first + tl.arange(0, _SLICE)
                p_slice = load_slice(anchor, anchor_strides, of_p, rows, inner, HEADS, CLASSES)
                q_slice = load_slice(positive, positive_strides, of_q, rows, inner, HEADS, CLASSES)
                coupling = load_coupling(saved, head, inner[:, None], column, CLASSES)
                by_p = add_product(by_p, q_slice, coupling)
                by_q = add_product(by_q, p_slice, coupling)
        seed = seed_at(of_unsupervised, unsupervised_strides, row, head, is_present)
        together = coefficient_of(saved, UNSUPERVISED, of_total, seed, scale)
        # A term that nothing uses is dropped, so its NaN cannot reach the other's gradient.
        by_p = tl.where(together == 0, 0.0, together * by_p)
        by_q = tl.where(together == 0, 0.0, together * by_q)

    seed = seed_at(of_supervised, supervised_strides, row, head, is_present)
    supervised = coefficient_of(saved, SUPERVISED, of_total, seed, scale)
    if negative is not None:
        mean = p if positive is None else 0.5 * (p + q)
        apart = tl.where(is_counted, supervised, 0.0)
        by_mean, by_negative = inverse_gradients(mean, opposed, apart, FROM_LOGITS)
        if positive is None:
            by_p = by_mean
        else:
            by_p += 0.5 * by_mean
            by_q += 0.5 * by_mean
        if negative_out is not None:
            store(negative_out, tile, is_present, by_negative)
    if anchor_out is not None:
        if FROM_LOGITS:
            by_p = softmax_backward(p, by_p)
        if labels is not None:
            label = load_labels(labels, row, is_present, CLASSES)
            by_p += label_gradient(p, column, label, supervised, FROM_LOGITS, CLASSES)
        store(anchor_out, tile, is_present, tl.where(is_viewed, by_p, 0.0))
    if positive_out is not None:
        if FROM_LOGITS:
            by_q = softmax_backward(q, by_q)
        store(positive_out, tile, is_present, tl.where(is_viewed, by_q, 0.0))


def pair_gradients(
    pair: Pair, saved: Tensor, upstream: Terms, scale: int, pulls: Tensor | None, out: Gradients
) -> None:
    anchor, positive, negative, labels, mask, from_logits = pair
    batch, heads, classes = extents(anchor)
    if positive is not None and pulls is None:
        plan = joint_plan(batch, heads, classes)
    else:
        plan = row_plan(batch * heads, classes)
    _, of_rows, of_heads = upstream
    row_strides = None if of_rows is None or not of_rows.dim() else (*of_rows.stride(), 0)[:2]
    head_strides = None if of_heads is None or not of_heads.dim() else (0, of_heads.stride(0))
    launch(
        differentiate_pairs,
        anchor,
        plan.mapping,
        plan.warps,
        *(anchor, positive, negative, labels, mask),
        *(strides_of(anchor), strides_of(positive), strides_of(negative)),
        *(*upstream, row_strides, head_strides),
        *(*out, saved, pulls, float(scale)),
        *(batch, bool(from_logits), heads, classes, plan.rows, plan.width),
    )
