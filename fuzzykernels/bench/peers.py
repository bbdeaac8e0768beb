"""The losses as a careful PyTorch user would write them for speed.

They use the textbook ``log(1 - q)``, which is quicker than an exact form, so that the fused
kernels are compared with the fastest peer and not the most accurate.
"""

import torch
from torch import Tensor
from torch.nn import functional

_FLOOR = 2.2e-16
_CEILING = 1 - 1e-7
MOMENTUM = 0.6
WEIGHT = 30.0


def _inverse(p: Tensor, q: Tensor) -> Tensor:
    return -(p * torch.log1p(-q.clamp(max=_CEILING))).sum(-1).mean()


def _information(p: Tensor, q: Tensor) -> Tensor:
    joint = p.permute(1, 2, 0) @ q.transpose(0, 1)
    return _information_of_joint(joint).mean()


def _information_of_joint(joint: Tensor) -> Tensor:
    joint = joint + joint.mT
    joint = joint / joint.sum((-2, -1), keepdim=True)
    marginal = joint.sum(-1)
    entropy = -(marginal * marginal.clamp(min=_FLOOR).log()).sum(-1)
    return -(joint * joint.clamp(min=_FLOOR).log()).sum((-2, -1)) - 2 * entropy


def inverse_cross_entropy(p: Tensor, q: Tensor) -> Tensor:
    return _inverse(p.softmax(-1), q.softmax(-1))


def mutual_information(x: Tensor, y: Tensor) -> Tensor:
    return _information(x.softmax(-1), y.softmax(-1))


def overclustering(anchor: Tensor, positive: Tensor, negative: Tensor) -> Tensor:
    p, q = anchor.softmax(-1), positive.softmax(-1)
    return _inverse((p + q) / 2, negative.softmax(-1)) + _information(p, q)


def overclustering_per_head(anchor: Tensor, positive: Tensor, negative: Tensor) -> Tensor:
    """As published code has it: a head at a time, the joint as a sum of outer products."""
    losses = []
    for views in zip(anchor.unbind(1), positive.unbind(1), negative.unbind(1), strict=True):
        p, q, other = (view.softmax(-1) for view in views)
        losses.append(one_head(p, q, other, 1.0))
    return torch.stack(losses).mean()


def one_head(p: Tensor, q: Tensor, other: Tensor, weight: float) -> Tensor:
    """From probabilities. ``other`` may have fewer rows, which go with the first of the views'."""
    joint = (p.unsqueeze(2) * q.unsqueeze(1)).sum(0)
    apart = (_inverse(p[: len(other)], other) + _inverse(q[: len(other)], other)) / 2
    return apart + weight * _information_of_joint(joint)


def classification(anchor: Tensor, positive: Tensor, labels: Tensor) -> Tensor:
    log_p = anchor.log_softmax(-1)
    per_head = labels[:, None].expand(anchor.shape[:2]).flatten()
    supervised = functional.nll_loss(log_p.flatten(0, 1), per_head, ignore_index=-1)
    return supervised + _information(log_p.exp(), positive.softmax(-1))


def temporal_ensembling(logits: Tensor, targets: Tensor, labels: Tensor) -> Tensor:
    log_p = logits.log_softmax(-1)
    supervised = functional.nll_loss(log_p, labels, ignore_index=-1)
    return supervised + WEIGHT * functional.mse_loss(log_p.exp(), targets)


def ensemble_step(
    logits: Tensor,
    index: Tensor,
    labels: Tensor,
    averages: Tensor,
    counts: Tensor,
    weight: float = WEIGHT,
) -> Tensor:
    """The loss and the update, without the care for duplicates and non-finite rows."""
    log_p = logits.log_softmax(-1)
    p = log_p.exp()
    with torch.no_grad():
        count = counts[index] + 1
        targets = torch.where(count[:, None] > 1, averages[index], p)
        rate = (1 - MOMENTUM) / (1 - MOMENTUM**count)
        averages[index] = targets.lerp(p, rate[:, None])
        counts[index] = count
    supervised = functional.nll_loss(log_p, labels, ignore_index=-1)
    return supervised + weight * functional.mse_loss(p, targets)


def ema_update(ensemble: Tensor, values: Tensor, step: int) -> tuple[Tensor, Tensor]:
    ensemble = values.lerp(ensemble, MOMENTUM)
    return ensemble, ensemble / (1 - MOMENTUM**step)
