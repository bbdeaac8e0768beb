"""The temporal-ensembling loss against targets that the caller keeps."""

import torch
from torch import Tensor

from fuzzykernels.backends import reference
from fuzzykernels.backends.distributed import Group
from fuzzykernels.backends.interface import Losses
from fuzzykernels.backends.kinds import Inputs, Kind, Options, Weight
from fuzzykernels.losses import checks
from fuzzykernels.losses.dispatch import Loss, dispatch
from fuzzykernels.losses.terms import LossTerms, weighted


def _check(inputs: Inputs, options: Options) -> tuple[Inputs, Options]:
    logits, targets = inputs.anchor, inputs.targets
    checks.scores("logits", logits, with_heads=False)
    checks.alike("targets", targets, "logits", logits)
    assert targets is not None
    if targets.dtype not in (torch.float32, logits.dtype):
        if logits.is_meta or not torch.is_autocast_enabled(logits.device.type):
            raise TypeError(
                f"targets has type {targets.dtype} but logits has {logits.dtype}; "
                "pass targets in float32 or in the type of logits"
            )
        targets = targets.float()
    labels = checks.integers("labels", inputs.labels, "logits", logits)
    weight = checks.weight("weight", options.unsupervised_weight, logits)
    return Inputs(logits, targets=targets.detach(), labels=labels), Options(1.0, weight)


def equation(inputs: Inputs, options: Options, group: Group) -> Losses:
    """Cross-entropy plus the weighted squared error, against ``inputs.targets``."""
    assert inputs.targets is not None and inputs.labels is not None
    logits = reference.widened(inputs.anchor)
    supervised = reference.cross_entropy(logits, inputs.labels, group, True)
    return weighted(supervised, reference.squared_error(logits, inputs.targets, group), options)


_LOSS = Loss("temporal_ensembling_loss", Kind.TEMPORAL, _check, equation)


def temporal_ensembling_loss(
    logits: Tensor,
    targets: Tensor,
    labels: Tensor,
    *,
    weight: Weight = 1.0,
    group: Group = None,
    backend: str = "auto",
) -> LossTerms:
    """Cross-entropy on the labelled rows, and the squared distance of all rows to their targets.

    total = supervised + weight · mean((softmax(logits) − targets)²), the mean taken over rows
    and classes. ``TemporalEnsemble`` also keeps the targets.

    Args:
        logits: ``(batch, classes)``.
        targets: Constant probabilities of that shape, in float32 or the type of ``logits``.
        labels: Integers, ``(batch,)``. A negative label means unlabelled.
        weight: A float or a 0-d tensor.
        group: A process group whose rows form one batch.
        backend: "auto", or a name from ``available_backends``.

    >>> targets = torch.tensor([[0.9, 0.1]])
    >>> temporal_ensembling_loss(torch.zeros(1, 2), targets, torch.tensor([-1])).total
    tensor(0.1600)
    """
    inputs = Inputs(logits, targets=targets, labels=labels)
    return LossTerms(*dispatch(_LOSS, inputs, Options(1.0, weight), group, backend))
