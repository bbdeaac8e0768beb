"""The loss of Fuzzy Overclustering's overclustering heads."""

from torch import Tensor

from fuzzykernels.backends import reference
from fuzzykernels.backends.distributed import Group
from fuzzykernels.backends.interface import Losses
from fuzzykernels.backends.kinds import Inputs, Kind, Options, Weight
from fuzzykernels.losses import checks
from fuzzykernels.losses.dispatch import Loss, dispatch
from fuzzykernels.losses.terms import LossTerms, weighted


def _check(inputs: Inputs, options: Options) -> tuple[Inputs, Options]:
    names = ("anchor", "positive", "negative")
    anchor, positive, negative = checks.views(names, inputs[:3], options.class_dim)
    checks.joint_size("anchor", anchor, options.class_dim)
    mask = checks.mask(inputs.mask, "anchor", anchor, options.class_dim)
    return Inputs(anchor, positive, negative, mask=mask), checks.term_weights(options, anchor)


def _equation(inputs: Inputs, options: Options, group: Group) -> Losses:
    assert inputs.positive is not None and inputs.negative is not None
    anchor, positive, negative = (
        reference.widened(view) for view in (inputs.anchor, inputs.positive, inputs.negative)
    )
    from_logits = options.from_logits
    first, second = (
        reference.inverse_cross_entropy(view, negative, inputs.mask, "mean", group, from_logits)
        for view in (anchor, positive)
    )
    joint = reference.joint_distribution(anchor, positive, None, group, from_logits)
    information = reference.mutual_information_loss(joint).mean()
    return weighted(first / 2 + second / 2, information, options)


_LOSS = Loss("overclustering_loss", Kind.OVERCLUSTERING, _check, _equation)


def overclustering_loss(
    anchor: Tensor,
    positive: Tensor,
    negative: Tensor,
    *,
    supervised_weight: Weight = 1.0,
    unsupervised_weight: Weight = 1.0,
    mask: Tensor | None = None,
    class_dim: int = -1,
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
        class_dim: 1 for ``(batch, classes, *positions)``, where each position is a row.
        group: A process group whose rows form one batch.
        from_logits: False if the three are already probabilities.
        backend: "auto", or a name from ``available_backends``.

    >>> same = 20 * torch.eye(2)
    >>> overclustering_loss(same, same, same.flip(0)).total
    tensor(-0.6931)
    """
    inputs = Inputs(anchor, positive, negative, mask=mask)
    options = Options(
        supervised_weight, unsupervised_weight, from_logits=bool(from_logits), class_dim=class_dim
    )
    return LossTerms(*dispatch(_LOSS, inputs, options, group, backend))
