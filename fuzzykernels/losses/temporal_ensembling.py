"""The temporal-ensembling loss against targets that the caller keeps."""

import torch
from torch import Tensor

from fuzzykernels.backends import reference
from fuzzykernels.backends.distributed import Group
from fuzzykernels.backends.interface import Losses
from fuzzykernels.backends.kinds import IGNORE_INDEX, Inputs, Kind, Options, Weight
from fuzzykernels.losses import checks
from fuzzykernels.losses.dispatch import Loss, dispatch
from fuzzykernels.losses.terms import LossTerms, weighted


def _check(inputs: Inputs, options: Options) -> tuple[Inputs, Options]:
    logits, targets = inputs.anchor, inputs.targets
    checks.scores("logits", logits, with_heads=False, class_dim=options.class_dim)
    checks.alike("targets", targets, "logits", logits)
    assert targets is not None
    if targets.dtype not in (torch.float32, logits.dtype):
        if logits.is_meta or not torch.is_autocast_enabled(logits.device.type):
            raise TypeError(
                f"targets has type {targets.dtype} but logits has {logits.dtype}; "
                "pass targets in float32 or in the type of logits"
            )
        targets = targets.float()
    labels = checks.labels(inputs.labels, "logits", logits, options)
    mask = checks.mask(inputs.mask, "logits", logits, options.class_dim)
    weight = checks.weight("weight", options.unsupervised_weight, logits)
    inputs = Inputs(logits, targets=targets.detach(), labels=labels, mask=mask)
    return inputs, options._replace(unsupervised_weight=weight)


def equation(inputs: Inputs, options: Options, group: Group) -> Losses:
    """Cross-entropy plus the weighted squared error, against ``inputs.targets``."""
    assert inputs.targets is not None and inputs.labels is not None
    logits = reference.widened(inputs.anchor)
    supervised = reference.cross_entropy(logits, inputs.labels, inputs.mask, group, True)
    unsupervised = reference.squared_error(logits, inputs.targets, inputs.mask, group)
    return weighted(supervised, unsupervised, options)


_LOSS = Loss("temporal_ensembling_loss", Kind.TEMPORAL, _check, equation)


def temporal_ensembling_loss(
    logits: Tensor,
    targets: Tensor,
    labels: Tensor,
    *,
    weight: Weight = 1.0,
    mask: Tensor | None = None,
    ignore_index: int = IGNORE_INDEX,
    class_dim: int = -1,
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
        mask: Boolean ``(batch,)``, the rows that count in either term. Others may hold anything.
        ignore_index: A label, such as 255, that also means unlabelled.
        class_dim: 1 for ``(batch, classes, *positions)``, where each position is a row.
        group: A process group whose rows form one batch.
        backend: "auto", or a name from ``available_backends``.

    >>> targets = torch.tensor([[0.9, 0.1]])
    >>> temporal_ensembling_loss(torch.zeros(1, 2), targets, torch.tensor([-1])).total
    tensor(0.1600)
    """
    inputs = Inputs(logits, targets=targets, labels=labels, mask=mask)
    options = Options(1.0, weight, class_dim=class_dim, ignore_index=ignore_index)
    return LossTerms(*dispatch(_LOSS, inputs, options, group, backend))
