"""The loss of Fuzzy Overclustering's normal heads."""

from torch import Tensor

from fuzzykernels.backends import reference
from fuzzykernels.backends.distributed import Group
from fuzzykernels.backends.interface import Losses
from fuzzykernels.backends.kinds import IGNORE_INDEX, Inputs, Kind, Options, Weight
from fuzzykernels.losses import checks
from fuzzykernels.losses.dispatch import Loss, dispatch
from fuzzykernels.losses.terms import LossTerms, weighted


def _check(inputs: Inputs, options: Options) -> tuple[Inputs, Options]:
    anchor, positive = checks.views(("anchor", "positive"), inputs[:2], options.class_dim)
    checks.joint_size("anchor", anchor, options.class_dim)
    labels = checks.labels(inputs.labels, "anchor", anchor, options)
    mask = checks.mask(inputs.mask, "anchor", anchor, options.class_dim)
    return Inputs(anchor, positive, labels=labels, mask=mask), checks.term_weights(options, anchor)


def _equation(inputs: Inputs, options: Options, group: Group) -> Losses:
    assert inputs.positive is not None and inputs.labels is not None
    anchor, from_logits = reference.widened(inputs.anchor), options.from_logits
    supervised = reference.cross_entropy(anchor, inputs.labels, inputs.mask, group, from_logits)
    joint = reference.joint_distribution(anchor, inputs.positive, inputs.mask, group, from_logits)
    return weighted(supervised, reference.mutual_information_loss(joint).mean(), options)


_LOSS = Loss("classification_loss", Kind.CLASSIFICATION, _check, _equation)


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
        mask: Boolean ``(batch,)``, the rows that count in either term. Others may hold anything.
        ignore_index: A label, such as 255, that also means unlabelled.
        class_dim: 1 for ``(batch, classes, *positions)``, where each position is a row.
        group: A process group whose rows form one batch.
        from_logits: False if the views are already probabilities.
        backend: "auto", or a name from ``available_backends``.

    >>> logits = torch.zeros(2, 4)
    >>> classification_loss(logits, logits, torch.tensor([3, -1])).supervised
    tensor(1.3863)
    """
    inputs = Inputs(anchor, positive, labels=labels, mask=mask)
    options = Options(
        supervised_weight,
        unsupervised_weight,
        from_logits=bool(from_logits),
        class_dim=class_dim,
        ignore_index=ignore_index,
    )
    return LossTerms(*dispatch(_LOSS, inputs, options, group, backend))
