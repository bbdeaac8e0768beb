"""The pass over the rows of the losses that have a joint."""

import torch
import triton.language as tl
from torch import Tensor

from fuzzykernels.backends.interface import Call
from fuzzykernels.backends.triton.blocks.complement import inverse_cross_entropy
from fuzzykernels.backends.triton.blocks.products import add_to_joint, empty_joint, store_joint
from fuzzykernels.backends.triton.blocks.softmax import (
    cross_entropy,
    load_labels,
    load_scores,
    softmax,
)
from fuzzykernels.backends.triton.blocks.terms import (
    SUPERVISED,
    UNSUPERVISED,
    empty_tallies,
    store_tally,
)
from fuzzykernels.backends.triton.blocks.tiles import count_tiles, in_mask, store, tile_at
from fuzzykernels.backends.triton.launching import (
    Launch,
    kernel,
    launch,
    layout_of,
    plan_rows,
    views_of,
)
from fuzzykernels.backends.triton.plans import joint_plan

OVERCLUSTERING = tl.constexpr("overclustering")
CLASSIFICATION = tl.constexpr("classification")
WINDOW = tl.constexpr("window")


@kernel("labels", "mask", "batch", "images")
def joint_forward(
    views: tl.tuple,
    strides: tl.tuple,
    labels: tl.tensor,
    mask: tl.tensor,
    tallies: tl.tensor,
    probabilities: tl.tensor,
    joints: tl.tensor,
    batch: tl.int64,
    images: tl.int64,
    KIND: tl.constexpr,
    FROM_LOGITS: tl.constexpr,
    T: tl.constexpr,
) -> None:
    """A program takes every so many tiles. With a narrow joint, that step keeps it on one head."""
    losses, counts = tl.full((1, T.rows, 1), 0, tl.float64), tl.full((1, T.rows, 1), 0, tl.int32)
    number, tiles = tl.program_id(0).to(tl.int64), count_tiles(batch, images, T)
    if T.low > 0:
        joint = empty_joint(T)
    while number < tiles:
        tile, entry, is_present = tile_at(number, batch, images, T)
        is_counted = in_mask(mask, entry, is_present)
        is_viewed = is_present if KIND == OVERCLUSTERING else is_counted
        # All are asked for before any is used, so that they travel together.
        scores = load_scores(views[0], strides[0], tile, is_viewed, FROM_LOGITS, T)
        q = load_scores(views[1], strides[1], tile, is_viewed, FROM_LOGITS and KIND != WINDOW, T)
        if KIND == OVERCLUSTERING:
            negative = load_scores(views[2], strides[2], tile, is_counted, FROM_LOGITS, T)
        if KIND == CLASSIFICATION:
            label = load_labels(labels, entry, is_counted, T)
        if FROM_LOGITS:
            p, normaliser = softmax(scores, is_viewed, T)
            if KIND != WINDOW:
                q = softmax(q, is_viewed, T)[0]
        else:
            p, normaliser = scores, None

        if KIND == CLASSIFICATION:
            losses += cross_entropy(scores, normaliser, label, T)
            counts += (label >= 0).to(tl.int32)
        if KIND == OVERCLUSTERING:
            # The loss is linear in p, so two views share one pass as their sum.
            loss = inverse_cross_entropy(p + q, negative, FROM_LOGITS, T)[0]
            losses += tl.where(is_counted, 0.5 * loss, 0.0)
            counts += is_counted.to(tl.int32)
        if T.low > 0:
            joint = add_to_joint(joint, p, q, T)
        else:
            store(probabilities, tile, is_present, p)
            store(probabilities + batch * images * (T.heads * T.classes), tile, is_present, q)
        number += tl.num_programs(0)

    store_tally(tallies, SUPERVISED, tl.sum(losses), tl.sum(counts))
    store_tally(tallies, UNSUPERVISED, 0.0, 0.0)
    if T.low > 0:
        store_joint(joints, joint, T)


def plan_with_joint(call: Call, is_wide: bool) -> Launch:
    """Whatever the views' type, their probabilities are stored in float32."""
    if is_wide:
        return plan_rows(call, *views_of(call), itemsize=4)
    planes = call.planes
    batch, heads, classes = call.extents
    is_dense, strides = layout_of(*views_of(call), planes=planes)
    plan = joint_plan(batch, heads, classes, 4 * (is_dense and not planes), planes)
    return Launch(plan, strides, batch, heads if planes else 1)


def joint_sums(call: Call, probabilities: Tensor | None) -> tuple[Tensor, Tensor | None]:
    """Return the tallies, and a narrow joint's parts. A wide one fills ``probabilities``."""
    anchor, joints = call.anchor, None
    plan, strides, batch, images = plan_with_joint(call, probabilities is not None)
    tiling, tallies = plan.tiling, empty_tallies(anchor, plan.parts)
    if tiling.low:
        shape = (plan.parts // tiling.heads, tiling.heads, tiling.classes, tiling.classes)
        joints = anchor.new_empty(shape, dtype=torch.float32)
    launch(
        joint_forward,
        anchor,
        plan.parts,
        plan.options,
        *(views_of(call), strides, call.labels, call.mask, tallies, probabilities, joints),
        *(batch, images, call.kind, bool(call.from_logits), tiling),
    )
    return tallies, joints
