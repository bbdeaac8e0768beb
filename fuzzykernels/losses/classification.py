"""The loss of Fuzzy Overclustering's normal heads."""

from torch import Tensor

from fuzzykernels import backends
from fuzzykernels.backends import reference
from fuzzykernels.backends.distributed import Group
from fuzzykernels.backends.interface import LOG_FLOOR, Pair, Weight, Weights
from fuzzykernels.losses import checks
from fuzzykernels.losses.fused import at_once
from fuzzykernels.losses.fused.pair import Request, check_probabilities, fused_pair
from fuzzykernels.losses.terms import LossTerms, weighted


def classification_loss(
    anchor: Tensor,
    positive: Tensor,
    labels: Tensor,
    *,
    supervised_weight: Weight = 1.0,
    unsupervised_weight: Weight = 1.0,
    group: Group = None,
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
        group: A process group whose rows form one batch.
        from_logits: False if the views are already probabilities.
        backend: "auto", or a name from ``available_backends``.

    >>> logits = torch.zeros(2, 4)
    >>> classification_loss(logits, logits, torch.tensor([3, -1])).supervised
    tensor(1.3863)
    """
    inputs = anchor, positive, None, labels, None
    given = supervised_weight, unsupervised_weight, 1.0, LOG_FLOOR
    if from_logits and (
        terms := at_once.of_pair(at_once.CLASSIFICATION, inputs, given, "mean", group, backend)
    ):
        return LossTerms(*terms)
    anchor, positive = checks.views(("anchor", "positive"), (anchor, positive))
    checks.joint_size("anchor", anchor)
    checks.group(group)
    labels = checks.integers("labels", labels, "anchor", anchor)
    weights = Weights(
        checks.weight("supervised_weight", supervised_weight, anchor),
        checks.weight("unsupervised_weight", unsupervised_weight, anchor),
    )
    backend = backends.choose(backend, "classification_loss", anchor, anchor.shape[-1])
    pair = Pair(anchor, positive, None, labels, None, bool(from_logits))
    if backend != "reference":
        return LossTerms(*fused_pair(pair, weights, Request("terms", "mean", backend, group)))
    check_probabilities(pair, "terms")
    # Widened once, so that a 16-bit input's gradients are added before they are rounded.
    anchor = anchor.to(reference.loss_type(anchor))
    supervised = reference.cross_entropy(anchor, labels, group, from_logits)
    joint = reference.joint_distribution(anchor, positive, None, group, from_logits)
    return weighted(supervised, reference.mutual_information_loss(joint).mean(), weights)
