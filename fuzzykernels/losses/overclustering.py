"""The loss of Fuzzy Overclustering's overclustering heads."""

from torch import Tensor

from fuzzykernels import backends
from fuzzykernels.backends import reference
from fuzzykernels.backends.distributed import Group
from fuzzykernels.backends.interface import LOG_FLOOR, Pair, Weight, Weights
from fuzzykernels.losses import checks
from fuzzykernels.losses.fused import at_once
from fuzzykernels.losses.fused.pair import Request, check_probabilities, fused_pair
from fuzzykernels.losses.terms import LossTerms, weighted


def overclustering_loss(
    anchor: Tensor,
    positive: Tensor,
    negative: Tensor,
    *,
    supervised_weight: Weight = 1.0,
    unsupervised_weight: Weight = 1.0,
    mask: Tensor | None = None,
    group: Group = None,
    from_logits: bool = True,
    backend: str = "auto",
) -> LossTerms:
    """Pull two views into one cluster, and push a third image out of it.

    supervised = ½CE⁻¹(anchor, negative) + ½CE⁻¹(positive, negative), and
    unsupervised = −I(anchor, positive), each averaged over heads.

    Args:
        anchor, positive, negative: Logits, ``(batch, classes)`` or ``(batch, heads, classes)``.
        supervised_weight, unsupervised_weight: Floats or 0-d tensors that weigh ``total``.
        mask: Boolean ``(batch,)``, the rows of the supervised term. The other term uses all.
        group: A process group whose rows form one batch.
        from_logits: False if the three are already probabilities.
        backend: "auto", or a name from ``available_backends``.

    >>> same = 20 * torch.eye(2)
    >>> overclustering_loss(same, same, same.flip(0)).total
    tensor(-0.6931)
    """
    inputs = anchor, positive, negative, None, mask
    given = supervised_weight, unsupervised_weight, 1.0, LOG_FLOOR
    if from_logits and (
        terms := at_once.of_pair(at_once.OVERCLUSTERING, inputs, given, "mean", group, backend)
    ):
        return LossTerms(*terms)
    names = ("anchor", "positive", "negative")
    anchor, positive, negative = checks.views(names, (anchor, positive, negative))
    checks.joint_size("anchor", anchor)
    checks.group(group)
    mask = checks.mask(mask, "anchor", anchor)
    weights = Weights(
        checks.weight("supervised_weight", supervised_weight, anchor),
        checks.weight("unsupervised_weight", unsupervised_weight, anchor),
    )
    backend = backends.choose(backend, "overclustering_loss", anchor, anchor.shape[-1])
    pair = Pair(anchor, positive, negative, None, mask, bool(from_logits))
    if backend != "reference":
        return LossTerms(*fused_pair(pair, weights, Request("terms", "mean", backend, group)))
    check_probabilities(pair, "terms")
    # Widened once, so that a 16-bit input's gradients are added before they are rounded.
    anchor, positive, negative = (
        view.to(reference.loss_type(view)) for view in (anchor, positive, negative)
    )
    first, second = (
        reference.inverse_cross_entropy(view, negative, mask, "mean", group, from_logits)
        for view in (anchor, positive)
    )
    joint = reference.joint_distribution(anchor, positive, None, group, from_logits)
    return weighted(
        first / 2 + second / 2, reference.mutual_information_loss(joint).mean(), weights
    )
