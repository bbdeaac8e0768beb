"""The operators that programs exported by earlier releases call, in terms of today's."""

import torch
from torch import Tensor

from fuzzykernels.backends.kinds import Inputs, Kind, Options
from fuzzykernels.losses.dispatch.operator import loss_operator

_KINDS = {
    "inverse": Kind.INVERSE_CROSS_ENTROPY,
    "information": Kind.MUTUAL_INFORMATION,
    "joint": Kind.JOINT,
}


def pair(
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
    """A loss that compares views."""
    kind = _KINDS.get(result, Kind.OVERCLUSTERING if labels is None else Kind.CLASSIFICATION)
    inputs = Inputs(anchor, positive, negative, labels=labels, mask=mask)
    weights = supervised_weight, unsupervised_weight, marginal_weight
    options = Options(*weights, log_floor, reduction, from_logits)
    return loss_operator(kind, inputs, options, backend, group)


def temporal(
    logits: Tensor,
    labels: Tensor,
    targets: Tensor,
    counts: Tensor | None,
    samples: Tensor | None,
    weight: Tensor,
    of_logits: bool,
    backend: str,
    group: str | None,
) -> list[Tensor]:
    """Temporal ensembling. With ``counts``, ``targets`` is an ensemble's averages."""
    if counts is None:
        kind, inputs = Kind.TEMPORAL, Inputs(logits, targets=targets, labels=labels)
    else:
        kind = Kind.ENSEMBLE
        inputs = Inputs(logits, labels=labels, index=samples, averages=targets, counts=counts)
    one = torch.ones_like(weight)
    options = Options(one, weight, one, of_logits=of_logits)
    return loss_operator(kind, inputs, options, backend, group)


for _operator in (pair, temporal):
    _name = f"fuzzykernels::{_operator.__name__}"
    torch.library.define(_name, torch.library.infer_schema(_operator, mutates_args=()))
    torch.library.impl(_name, "CompositeImplicitAutograd", _operator)
