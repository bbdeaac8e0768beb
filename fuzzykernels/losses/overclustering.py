"""The loss of Fuzzy Overclustering's overclustering heads."""

from torch import Tensor

from fuzzykernels.backends import reference
from fuzzykernels.backends.distributed import Group, GroupChoice
from fuzzykernels.backends.interface import Call, Losses, Weight
from fuzzykernels.losses import joint
from fuzzykernels.losses.dispatch import dispatch
from fuzzykernels.losses.dispatch.arguments import CLASS_DIM, FROM_LOGITS, MASK, TERM_WEIGHTS, view
from fuzzykernels.losses.inverse_cross_entropy import equation as inverse_equation
from fuzzykernels.losses.terms import LossTerms, weighted


def _equation(call: Call, group: Group) -> Losses:
    anchor, positive, negative = map(reference.widened, (call.anchor, call.positive, call.negative))
    (first,), (second,) = (
        inverse_equation(call.replace(anchor=each, negative=negative), group)
        for each in (anchor, positive)
    )
    both = joint.unnormalised(call.replace(anchor=anchor, positive=positive, mask=None), group)
    return weighted(first / 2 + second / 2, joint.information(joint.normalised(both)).mean(), call)


_VIEWS = (
    view("anchor", is_masked=False),
    view("positive", "positive", is_masked=False),
    view("negative", "negative"),
)
_LOSS = joint.JointLoss(
    "overclustering_loss",
    "overclustering",
    (*_VIEWS, MASK, *TERM_WEIGHTS, FROM_LOGITS, CLASS_DIM),
    _equation,
    has_total=True,
)


def overclustering_loss(
    anchor: Tensor,
    positive: Tensor,
    negative: Tensor,
    *,
    supervised_weight: Weight = 1.0,
    unsupervised_weight: Weight = 1.0,
    mask: Tensor | None = None,
    class_dim: int = -1,
    group: GroupChoice = None,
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
        group: "world" or a process group, whose rows form one batch; or "local".
        from_logits: False if the three are already probabilities.
        backend: "auto", or a name from ``available_backends``.

    >>> same = 20 * torch.eye(2)
    >>> overclustering_loss(same, same, same.flip(0)).total
    tensor(-0.6931)
    """
    weights = supervised_weight, unsupervised_weight
    arguments = anchor, positive, negative, mask, *weights, from_logits, class_dim
    return LossTerms(*dispatch(_LOSS, arguments, group, backend))
