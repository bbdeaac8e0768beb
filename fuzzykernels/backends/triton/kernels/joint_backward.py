"""The backward pass of the losses that have a joint.

With a narrow one it computes the softmaxes again, which costs less than keeping them.
"""

import triton.language as tl

from fuzzykernels.backends.interface import Backward, Call
from fuzzykernels.backends.triton.blocks.complement import inverse_cross_entropy
from fuzzykernels.backends.triton.blocks.products import times_coupling
from fuzzykernels.backends.triton.blocks.softmax import (
    label_gradient,
    load_labels,
    load_scores,
    softmax,
    softmax_backward,
)
from fuzzykernels.backends.triton.blocks.terms import (
    SUPERVISED,
    UNSUPERVISED,
    coefficient_of,
    grad_output_at,
)
from fuzzykernels.backends.triton.blocks.tiles import in_mask, load, store, tile_at
from fuzzykernels.backends.triton.kernels.joint_forward import (
    CLASSIFICATION,
    OVERCLUSTERING,
    WINDOW,
    plan_with_joint,
)
from fuzzykernels.backends.triton.launching import disguised, kernel, launch, views_of
from fuzzykernels.backends.triton.plans import SPARE_REGISTERS


@kernel("labels", "mask", "grad_total", "grad_supervised", "grad_unsupervised", "batch", "images")
def joint_backward(
    views: tl.tuple,
    strides: tl.tuple,
    gradients: tl.tuple,
    labels: tl.tensor,
    mask: tl.tensor,
    probabilities: tl.tensor,
    grad_probs: tl.tuple,
    grad_total: tl.tensor,
    grad_supervised: tl.tensor,
    grad_unsupervised: tl.tensor,
    grad_strides: tl.tuple,
    saved: tl.tensor,
    scale: tl.float32,
    batch: tl.int64,
    images: tl.int64,
    KIND: tl.constexpr,
    FROM_LOGITS: tl.constexpr,
    T: tl.constexpr,
) -> None:
    """A program has one tile."""
    tile, entry, is_present = tile_at(tl.program_id(0), batch, images, T)
    is_counted = in_mask(mask, entry, is_present)
    is_viewed = is_present if KIND == OVERCLUSTERING else is_counted
    given = grad_output_at(grad_unsupervised, grad_strides, tile, is_present)
    together = coefficient_of(saved, UNSUPERVISED, grad_total, given, scale)
    given = grad_output_at(grad_supervised, None, tile, is_present)
    supervised = coefficient_of(saved, SUPERVISED, grad_total, given, scale)
    if KIND == CLASSIFICATION:
        label = load_labels(labels, entry, is_counted, T)
    if T.low > 0:
        p = load_scores(views[0], strides[0], tile, is_viewed, FROM_LOGITS, T)
        q = load_scores(views[1], strides[1], tile, is_viewed, FROM_LOGITS and KIND != WINDOW, T)
        if FROM_LOGITS:
            p = softmax(p, is_viewed, T)[0]
            if KIND != WINDOW:
                q = softmax(q, is_viewed, T)[0]
        by_q, by_p = times_coupling(p, q, saved, 0 if T.planes else tile[1], T)
    else:
        p = load(probabilities, None, tile, is_viewed, 0.0, T)
        positives = probabilities + batch * images * (T.heads * T.classes)
        q = load(positives, None, tile, is_viewed, 0.0, T)

    if KIND == OVERCLUSTERING:
        # Loaded no sooner, since the products need its registers.
        negative = load_scores(views[2], strides[2], tile, is_counted, FROM_LOGITS, T)
        by_sum, by_negative = inverse_cross_entropy(p + q, negative, FROM_LOGITS, T)[1:]
        apart = tl.where(is_counted, 0.5 * supervised, 0.0)
        is_used = apart != 0
        by_sum = tl.where(is_used, apart * by_sum, 0.0)
        if gradients[2] is not None:
            store(gradients[2], tile, is_present, tl.where(is_used, apart * by_negative, 0.0))
    if T.low == 0:
        by_p = 0.0 if gradients[0] is None else load(grad_probs[0], None, tile, is_viewed, 0.0, T)
        by_q = 0.0 if gradients[1] is None else load(grad_probs[1], None, tile, is_viewed, 0.0, T)

    # A term that nothing uses is dropped, so its NaN cannot reach the other's gradient.
    by_p = tl.where(together == 0, 0.0, together * by_p)
    by_q = tl.where(together == 0, 0.0, together * by_q)
    if KIND == OVERCLUSTERING:
        by_p += by_sum
        by_q += by_sum
    if gradients[0] is not None:
        if FROM_LOGITS:
            by_p = softmax_backward(p, by_p, T)
        if KIND == CLASSIFICATION:
            by_p += label_gradient(p, label, supervised, FROM_LOGITS, T)
        store(gradients[0], tile, is_present, tl.where(is_viewed, by_p, 0.0))
    if gradients[1] is not None:
        if FROM_LOGITS:
            by_q = softmax_backward(q, by_q, T)
        store(gradients[1], tile, is_present, tl.where(is_viewed, by_q, 0.0))


def joint_gradients(call: Call, given: Backward) -> None:
    plan, strides, *sizes = plan_with_joint(call, given.intermediate is not None)
    grad_outputs = call.as_terms(given.grad_outputs)
    per_head = grad_outputs[2]
    has_heads = per_head is not None and per_head.dim()
    is_light = given.intermediate is not None and call.negative is None
    launch(
        joint_backward,
        call.anchor,
        plan.tiles,
        plan.options | SPARE_REGISTERS if is_light else plan.options,
        *(views_of(call), strides, given.gradients, call.labels, call.mask),
        *(given.intermediate, given.grad_probs, *grad_outputs),
        disguised(0, per_head.stride(0), 0) if per_head is not None and has_heads else None,
        *(given.saved, float(given.scale), *sizes),
        *(call.kind, bool(call.from_logits), plan.tiling),
    )
