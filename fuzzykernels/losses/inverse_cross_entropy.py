"""Inverse cross-entropy: pushes two predictions apart."""

import math
from functools import partial

import torch
from torch import Tensor
from torch.nn import functional

from fuzzykernels.backends import reference
from fuzzykernels.backends.distributed import Group, GroupChoice
from fuzzykernels.backends.interface import Call, Losses
from fuzzykernels.losses.dispatch import Loss, dispatch
from fuzzykernels.losses.dispatch.arguments import CLASS_DIM, FROM_LOGITS, MASK, REDUCTION, view


def _of_logits(p: Tensor, logits: Tensor) -> Tensor:
    """Only the top class of q = softmax(logits) can be near 1, so only it needs care."""
    top_logit, top = logits.max(-1, keepdim=True)
    rest = logits.scatter(-1, top, -math.inf)
    second = rest.detach().amax(-1, keepdim=True)
    alone = second == -math.inf
    # The product is NaN for a row with no softmax.
    second = second.masked_fill(alone, 0) + 0 * top_logit.detach()
    powers = (rest - second).exp()
    log_odds_against = (second - top_logit) + (powers.sum(-1, keepdim=True) + alone).log()
    of_top = functional.logsigmoid(log_odds_against)
    # q = powers · share, but for the top class.
    share = (second - top_logit + functional.logsigmoid(-log_odds_against)).exp()
    top_p = p.gather(-1, top)
    of_top = torch.where(alone, torch.where(top_p == 0, 0, -math.inf), of_top)
    return -(p * torch.log1p(powers * -share)).sum(-1) - (top_p * of_top)[..., 0]


def _rows(from_logits: bool, p: Tensor, q: Tensor, mask: Tensor | None) -> Tensor:
    """−Σ p·ln(1 − q), where a term with p = 0 is 0."""
    p, q = (reference.only(mask, reference.widened(each)) for each in (p, q))
    if from_logits:
        return _of_logits(p.softmax(-1), q)
    return -(p * torch.log1p(-q.masked_fill((p == 0) & (q == 1), 0))).sum(-1)


def equation(call: Call, group: Group) -> Losses:
    losses = reference.by_rows(
        partial(_rows, call.from_logits), call.anchor, call.negative, call.mask
    )
    return (reference.reduced(losses, call.mask, call.reduction, group),)


_LOSS = Loss(
    "inverse_cross_entropy",
    "inverse_cross_entropy",
    (view("p"), view("q", "negative"), MASK, REDUCTION, FROM_LOGITS, CLASS_DIM),
    equation,
)


def inverse_cross_entropy(
    p: Tensor,
    q: Tensor,
    *,
    mask: Tensor | None = None,
    reduction: str = "mean",
    class_dim: int = -1,
    group: GroupChoice = None,
    from_logits: bool = True,
    backend: str = "auto",
) -> Tensor:
    """CE⁻¹(p, q) = −Σ p·ln(1 − q), exact however confident ``q`` is.

    Args:
        p, q: Logits, ``(batch, classes)`` or ``(batch, heads, classes)``. Both get gradients.
        mask: Boolean ``(batch,)``, the rows that count. Other rows may hold anything.
        reduction: "mean" over counted rows and heads, "sum", or "none" for ``(batch[, heads])``.
        class_dim: 1 for ``(batch, classes, *positions)``, where each position is a row.
        group: "world" or a process group, whose rows form one batch; or "local".
        from_logits: False if ``p`` and ``q`` are already probabilities.
        backend: "auto", or a name from ``available_backends``.

    >>> inverse_cross_entropy(torch.zeros(1, 2), torch.tensor([[40.0, 0.0]]))
    tensor(20.)
    """
    return dispatch(_LOSS, (p, q, mask, reduction, from_logits, class_dim), group, backend)[0]
