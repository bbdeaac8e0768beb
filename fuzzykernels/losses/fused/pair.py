"""Every loss that compares views of an image, as one differentiable operation."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from fuzzykernels import backends
from fuzzykernels.backends import distributed, values
from fuzzykernels.backends.distributed import Group
from fuzzykernels.backends.interface import (
    SAVED_HEADER,
    Gradients,
    Kernels,
    Pair,
    Terms,
    Weights,
    extents,
)
from fuzzykernels.losses.fused import (
    as_tensor,
    contiguous_like,
    needs_operator,
    plain,
    refuse_second_derivative,
    scalars,
)

_ARGUMENT_NAMES = {
    "inverse": ("p", "", "q"),
    "information": ("x", "y", ""),
    "joint": ("x", "y", ""),
    "terms": ("anchor", "positive", "negative"),
}


class Request(NamedTuple):
    """What to compute from a pair, and where.

    ``result`` is "inverse" or "information" (one loss), "terms" (total, supervised and
    unsupervised), or "joint" (J + Jᵀ in float64, not yet normalised).
    """

    result: str
    reduction: str
    backend: str
    group: Group


def check_probabilities(pair: Pair, result: str) -> None:
    """Refuse logits that were passed as probabilities."""
    if not pair.from_logits:
        for name, view in zip(_ARGUMENT_NAMES[result], pair[:3], strict=True):
            if view is not None:
                all_rows_count = name in ("anchor", "positive")
                values.check_probabilities(name, view, None if all_rows_count else pair.mask)


def _full_precision_product(left: Tensor, right: Tensor) -> Tensor:
    """A float32 product that autocast, TF32 and bfloat16 settings do not coarsen."""
    settings: Any = torch.backends.cuda if left.is_cuda else torch.backends.mkldnn
    if settings.matmul.fp32_precision not in ("ieee", "none"):
        return (left.double() @ right.double()).float()
    with torch.autocast(left.device.type, enabled=False):
        return left @ right


def _wide_probabilities(anchor: Tensor) -> Tensor:
    """Room for both views' probabilities, whose products go to BLAS."""
    batch, heads, classes = extents(anchor)
    return anchor.new_empty((2, heads, batch, classes), dtype=torch.float32)


def _empty_losses(anchor: Tensor, result: str, reduction: str) -> tuple[Tensor, ...]:
    if result == "terms":
        return scalars(anchor)
    shape: Sequence[int] = ()
    if reduction == "none":
        shape = anchor.shape[:-1] if result == "inverse" else anchor.shape[1:-1]
    return (anchor.new_empty(shape, dtype=torch.float32),)


def _as_terms(result: str, losses: Terms) -> Terms:
    if result == "terms":
        return losses
    return (None, losses[0], None) if result == "inverse" else (None, None, losses[0])


def _forward(pair: Pair, weights: Weights, request: Request) -> tuple[tuple[Tensor, ...], Tensor]:
    result, reduction, backend, group = request
    anchor, positive, _, _, _, from_logits = pair
    if not from_logits:
        check_probabilities(pair, result)
    kernels = backends.kernels(backend)
    losses = _empty_losses(anchor, result, reduction)
    rows = losses[0] if result == "inverse" and reduction == "none" else None
    out = _as_terms(result, losses if rows is None else (None,))
    is_wide = positive is not None and anchor.shape[-1] > kernels.widest_joint
    if not is_wide and result != "joint" and (group is None or rows is not None):
        return losses, kernels.pair_losses(pair, rows, weights, reduction == "mean", out)
    tallies, joints = _wide_sums(kernels, pair) if is_wide else kernels.pair_sums(pair, None, None)
    if group is not None:
        tallies, joints = distributed.sum_parts(tallies, joints, group)
    if result == "joint":
        assert joints is not None
        joint = joints.sum(0, dtype=torch.float64)
        joint = joint if anchor.dim() == 3 else joint[0]
        return ((joint + joint.mT).contiguous(),), joints.new_ones(SAVED_HEADER)
    return losses, kernels.finish(tallies, joints, weights, reduction == "mean", out)


def _wide_sums(kernels: Kernels, pair: Pair) -> tuple[Tensor, Tensor]:
    probabilities = _wide_probabilities(pair.anchor)
    tallies, _ = kernels.pair_sums(pair, None, probabilities)
    return tallies, _full_precision_product(probabilities[0].mT, probabilities[1])[
        None
    ].contiguous()


def _wide_pulls(kernels: Kernels, pair: Pair, saved: Tensor) -> Tensor:
    probabilities = _wide_probabilities(pair.anchor)
    mask = pair.mask if pair.negative is None else None
    kernels.pair_sums(pair._replace(negative=None, labels=None, mask=mask), None, probabilities)
    _, heads, classes = extents(pair.anchor)
    couplings = saved[SAVED_HEADER:].view(heads, classes, classes)
    return _full_precision_product(probabilities, couplings).contiguous()


def gradients_of(
    pair: Pair, request: Request, saved: Tensor, upstream: Terms, needed: Sequence[bool]
) -> Gradients:
    result, _, backend, group = request
    kernels = backends.kernels(backend)
    if result == "joint":
        # The upstream gradient is itself the coupling matrix, with every scale 1.
        (coupling,) = upstream
        assert coupling is not None
        saved = torch.cat([saved, (coupling + coupling.mT).float().flatten()])
        upstream = (saved[0],)
    anchor, pulls = pair[0], None
    if pair[1] is not None and anchor.shape[-1] > kernels.widest_joint:
        pulls = _wide_pulls(kernels, pair, saved)
    gradients = (
        contiguous_like(anchor) if needed[0] else None,
        contiguous_like(anchor) if needed[1] else None,
        contiguous_like(anchor) if needed[2] else None,
    )
    terms = _as_terms(result, tuple(map(plain, upstream)))
    scale = 1 if group is None else distributed.size(group)
    kernels.pair_gradients(pair, saved, terms, scale, pulls, gradients)
    return gradients


class _Eager(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any,
        anchor: Tensor,
        positive: Tensor | None,
        negative: Tensor | None,
        call: tuple[Pair, Weights, Request],
    ) -> Any:
        pair, weights, request = call
        losses, saved = _forward(pair, weights, request)
        ctx.save_for_backward(anchor, positive, negative, pair[3], pair[4])
        ctx.set_materialize_grads(False)
        ctx.call = pair[5], request, saved
        return losses

    @staticmethod
    def backward(ctx: Any, *upstream: Tensor | None) -> Any:
        refuse_second_derivative()
        if len(upstream) == 1 and upstream[0] is None:
            return None, None, None, None
        from_logits, request, saved = ctx.call
        pair = Pair._make((*ctx.saved_tensors, from_logits))
        return *gradients_of(pair, request, saved, upstream, ctx.needs_input_grad), None


@torch.library.custom_op("fuzzykernels::pair", mutates_args=())
def pair_operator(
    anchor: Tensor,
    positive: Tensor | None,
    negative: Tensor | None,
    labels: Tensor | None,
    mask: Tensor | None,
    supervised_weight: Tensor,
    unsupervised_weight: Tensor,
    marginal_weight: Tensor,
    log_floor: float,
    from_logits: bool,
    result: str,
    reduction: str,
    backend: str,
    group: str | None,
) -> list[Tensor]:
    """The losses, then ``saved``."""
    losses, saved = _forward(
        _contiguous_rows(anchor, positive, negative, labels, mask, from_logits),
        Weights(supervised_weight, unsupervised_weight, marginal_weight, log_floor),
        Request(result, reduction, backend, distributed.named(group)),
    )
    return [*losses, saved]


def _contiguous_rows(
    anchor: Tensor,
    positive: Tensor | None,
    negative: Tensor | None,
    labels: Tensor | None,
    mask: Tensor | None,
    from_logits: bool,
) -> Pair:
    """A traced graph drops a ``contiguous()`` that its example did not need."""
    labels, mask = (None if rows is None else rows.contiguous() for rows in (labels, mask))
    return Pair(anchor, positive, negative, labels, mask, from_logits)


@pair_operator.register_fake
def _(anchor: Tensor, positive: Tensor | None, *rest: Any) -> list[Tensor]:
    result, reduction = rest[-4:-2]
    _, heads, classes = extents(anchor)
    saved_size = SAVED_HEADER
    if result == "joint":
        losses: tuple[Tensor, ...] = (
            anchor.new_empty((*anchor.shape[1:], classes), dtype=torch.float64),
        )
    else:
        losses = _empty_losses(anchor, result, reduction)
        saved_size += 0 if positive is None else heads * classes * classes
    return [*losses, anchor.new_empty(saved_size, dtype=torch.float32)]


@torch.library.custom_op("fuzzykernels::pair_backward", mutates_args=())
def _backward_operator(
    anchor: Tensor,
    positive: Tensor | None,
    negative: Tensor | None,
    labels: Tensor | None,
    mask: Tensor | None,
    saved: Tensor,
    upstream: list[Tensor],
    needed: list[bool],
    from_logits: bool,
    result: str,
    reduction: str,
    backend: str,
    group: str | None,
) -> list[Tensor]:
    pair = _contiguous_rows(anchor, positive, negative, labels, mask, from_logits)
    request = Request(result, reduction, backend, distributed.named(group))
    results = gradients_of(pair, request, saved, tuple(upstream), needed)
    return [gradient for gradient in results if gradient is not None]


@_backward_operator.register_fake
def _(anchor: Tensor, *rest: Any) -> list[Tensor]:
    return [contiguous_like(anchor) for need in rest[6] if need]


def _save(ctx: Any, inputs: tuple[Any, ...], output: list[Tensor]) -> None:
    ctx.save_for_backward(*inputs[:5], output[-1])
    ctx.mark_non_differentiable(output[-1])
    ctx.options = inputs[9:]


def _differentiate(ctx: Any, upstream: list[Tensor]) -> tuple[Tensor | None, ...]:
    refuse_second_derivative()
    needed = list(ctx.needs_input_grad[:3])
    gradients = iter(_backward_operator(*ctx.saved_tensors, upstream[:-1], needed, *ctx.options))
    return *(next(gradients) if need else None for need in needed), *[None] * 11


pair_operator.register_autograd(_differentiate, setup_context=_save)


def fused_pair(pair: Pair, weights: Weights, request: Request) -> Sequence[Tensor]:
    """The tensors that ``request.result`` names, differentiable in the three views."""
    if not needs_operator(*pair[:5], *weights[:3]):
        return _Eager.apply(pair[0], pair[1], pair[2], (pair, weights, request))
    return pair_operator(
        *pair[:5],
        *[as_tensor(weight, pair.anchor) for weight in weights[:3]],
        weights.log_floor,
        pair.from_logits,
        *request[:3],
        distributed.name_of(request.group),
    )[:-1]
