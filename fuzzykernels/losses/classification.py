"""The loss of Fuzzy Overclustering's normal heads."""

from torch import Tensor

from fuzzykernels.backends import reference
from fuzzykernels.backends.distributed import Group, GroupChoice
from fuzzykernels.backends.interface import IGNORE_INDEX, Call, Losses, Weight
from fuzzykernels.losses import joint
from fuzzykernels.losses.dispatch import dispatch
from fuzzykernels.losses.dispatch.arguments import (
    CLASS_DIM,
    FROM_LOGITS,
    IGNORE,
    LABELS,
    MASK,
    TERM_WEIGHTS,
    view,
)
from fuzzykernels.losses.terms import LossTerms, cross_entropy, weighted


def _equation(call: Call, group: Group) -> Losses:
    call = call.replace(anchor=reference.widened(call.anchor))
    information = joint.information(joint.normalised(joint.unnormalised(call, group)))
    return weighted(cross_entropy(call, group), information.mean(), call)


_VIEWS = view("anchor"), view("positive", "positive")
_LOSS = joint.JointLoss(
    "classification_loss",
    "classification",
    (*_VIEWS, LABELS, MASK, *TERM_WEIGHTS, IGNORE, FROM_LOGITS, CLASS_DIM),
    _equation,
    has_total=True,
)


def classification_loss(
    anchor: Tensor,
    positive: Tensor,
    labels: Tensor,
    *,
    supervised_weight: Weight = 1.0,
    unsupervised_weight: Weight = 1.0,
    mask: Tensor | None = None,
    ignore_index: int = IGNORE_INDEX,
    class_dim: int = -1,
    group: GroupChoice = None,
    from_logits: bool = True,
    backend: str = "auto",
) -> LossTerms:
    """Cross-entropy on the labelled rows, and mutual information on all of them.

    supervised = −ln softmax(anchor)[label], and unsupervised = −I(anchor, positive), each
    averaged over heads.

    Args:
        anchor, positive: Logits of two views, ``(batch, classes)`` or ``(batch, heads, classes)``.
        labels: Integers, ``(batch,)``. A negative label means unlabelled.
        supervised_weight, unsupervised_weight: Floats or 0-d tensors that weigh ``total``.
        mask: Boolean ``(batch,)``, the rows that count in either term. Others may hold anything.
        ignore_index: A label, such as 255, that also means unlabelled.
        class_dim: 1 for ``(batch, classes, *positions)``, where each position is a row.
        group: "world" or a process group, whose rows form one batch; or "local".
        from_logits: False if the views are already probabilities.
        backend: "auto", or a name from ``available_backends``.

    >>> logits = torch.zeros(2, 4)
    >>> classification_loss(logits, logits, torch.tensor([3, -1])).supervised
    tensor(1.3863)
    """
    weights = supervised_weight, unsupervised_weight
    arguments = anchor, positive, labels, mask, *weights, ignore_index, from_logits, class_dim
    return LossTerms(*dispatch(_LOSS, arguments, group, backend))
