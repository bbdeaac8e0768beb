"""The temporal-ensembling loss against targets that the caller keeps."""

import torch
from torch import Tensor

from fuzzykernels import backends
from fuzzykernels.backends import reference
from fuzzykernels.backends.distributed import Group
from fuzzykernels.backends.interface import Weight, Weights
from fuzzykernels.losses import checks
from fuzzykernels.losses.fused import at_once
from fuzzykernels.losses.fused.temporal import fused_temporal
from fuzzykernels.losses.terms import LossTerms, weighted


def reference_terms(
    logits: Tensor, targets: Tensor, labels: Tensor, weight: Weight, group: Group
) -> LossTerms:
    """The loss on the reference backend, from checked arguments."""
    # Widened once, so that a 16-bit input's gradients are added before they are rounded.
    logits = logits.to(reference.loss_type(logits))
    supervised = reference.cross_entropy(logits, labels, group, True)
    unsupervised = reference.squared_error(logits, targets, group)
    return weighted(supervised, unsupervised, Weights(1.0, weight))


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
    if terms := at_once.against_targets(logits, labels, targets, weight, group, backend):
        return LossTerms(*terms)
    checks.scores("logits", logits, with_heads=False)
    checks.alike("targets", targets, "logits", logits)
    if targets.dtype not in (torch.float32, logits.dtype):
        if logits.is_meta or not torch.is_autocast_enabled(logits.device.type):
            raise TypeError(
                f"targets has type {targets.dtype} but logits has {logits.dtype}; "
                "pass targets in float32 or in the type of logits"
            )
        targets = targets.float()
    labels = checks.integers("labels", labels, "logits", logits)
    weight = checks.weight("weight", weight, logits)
    checks.group(group)
    backend = backends.choose(backend, "temporal_ensembling_loss", logits, logits.shape[1])
    targets = targets.detach()
    if backend == "reference":
        return reference_terms(logits, targets, labels, weight, group)
    return LossTerms(*fused_temporal(logits, labels, targets, weight, backend, group))
