"""The joint distribution of two views' predictions, and their mutual information."""

from torch import Tensor

from fuzzykernels import backends
from fuzzykernels.backends import reference
from fuzzykernels.backends.distributed import Group
from fuzzykernels.backends.interface import LOG_FLOOR, Pair, Weight, Weights
from fuzzykernels.losses import checks
from fuzzykernels.losses.fused import at_once
from fuzzykernels.losses.fused.pair import Request, check_probabilities, fused_pair


def _checked(x: Tensor, y: Tensor, mask: Tensor | None, group: Group, from_logits: bool) -> Pair:
    x, y = checks.views(("x", "y"), (x, y))
    checks.joint_size("x", x)
    checks.group(group)
    return Pair(x, y, None, None, checks.mask(mask, "x", x), bool(from_logits))


def _reference_joint(pair: Pair, group: Group) -> Tensor:
    assert pair.positive is not None
    check_probabilities(pair, "joint")
    return reference.joint_distribution(
        pair.anchor, pair.positive, pair.mask, group, pair.from_logits
    )


def unnormalised_joint(x: Tensor, y: Tensor, from_logits: bool, backend: str) -> Tensor:
    """J + Jᵀ in float64, which adds up over the parts of a batch."""
    pair = _checked(x, y, None, None, from_logits)
    backend = backends.choose(backend, "mutual_information_loss", pair.anchor, x.shape[-1])
    if backend != "reference":
        return fused_pair(pair, Weights(), Request("joint", "sum", backend, None))[0]
    joint = _reference_joint(pair, None)
    if from_logits:
        return joint * (2 * len(x))
    mass = 2 * (x.sum(-1, dtype=joint.dtype) * y.sum(-1, dtype=joint.dtype)).sum(0)
    return joint * mass[..., None, None]


def reduced(losses: Tensor, reduction: str) -> Tensor:
    """The heads' losses, or their mean or sum."""
    if reduction == "none":
        return losses
    return losses.mean() if reduction == "mean" else losses.sum()


def joint_distribution(
    x: Tensor,
    y: Tensor,
    *,
    mask: Tensor | None = None,
    group: Group = None,
    from_logits: bool = True,
    backend: str = "auto",
) -> Tensor:
    """P = (J + Jᵀ) / 2ΣJ with J = softmax(x)ᵀ softmax(y): ``([heads,] classes, classes)``.

    P is differentiable, and all zeros if no row counts. The arguments are those of
    ``mutual_information_loss``.

    >>> joint_distribution(torch.eye(2), torch.eye(2), from_logits=False).tolist()
    [[0.5, 0.0], [0.0, 0.5]]
    """
    pair = _checked(x, y, mask, group, from_logits)
    backend = backends.choose(backend, "mutual_information_loss", pair.anchor, x.shape[-1])
    if backend == "reference":
        joint = _reference_joint(pair, group)
    else:
        unnormalised = fused_pair(pair, Weights(), Request("joint", "sum", backend, group))[0]
        joint = reference.normalised(unnormalised)
    return joint.to(reference.loss_type(x))


def mutual_information_loss(
    x: Tensor,
    y: Tensor,
    *,
    marginal_weight: Weight = 1.0,
    mask: Tensor | None = None,
    reduction: str = "mean",
    group: Group = None,
    from_logits: bool = True,
    backend: str = "auto",
) -> Tensor:
    """−I = −Σ P·ln(P / PᵢPⱼ) of the two views' joint P. It lies in [−ln classes, 0].

    It is not a mean over rows: averaging it over parts of a batch gives another loss.
    ``micro_batched_mutual_information_loss`` is exact for a batch that does not fit in memory.

    Args:
        x, y: Logits of two views, ``(batch, classes)`` or ``(batch, heads, classes)``.
        marginal_weight: The power of the marginals PᵢPⱼ, IIC's ``lamb``. Above 1 it favours
            clusters of equal size.
        mask: Boolean ``(batch,)``, the rows that count. Other rows may hold anything.
        reduction: "mean" or "sum" over heads, or "none" for ``([heads])``.
        group: A process group whose rows form one batch.
        from_logits: False if ``x`` and ``y`` are already probabilities.
        backend: "auto", or a name from ``available_backends``.

    >>> mutual_information_loss(torch.eye(2), torch.eye(2), from_logits=False)
    tensor(-0.6931)
    """
    return floored_loss(
        x, y, marginal_weight, LOG_FLOOR, mask, reduction, group, from_logits, backend
    )


def floored_loss(
    x: Tensor,
    y: Tensor,
    marginal_weight: Weight,
    log_floor: float,
    mask: Tensor | None,
    reduction: str,
    group: Group,
    from_logits: bool,
    backend: str,
) -> Tensor:
    """``mutual_information_loss`` with a chosen floor inside its logarithms."""
    inputs, given = (x, y, None, None, mask), (1.0, 1.0, marginal_weight, log_floor)
    if from_logits and (
        ready := at_once.of_pair(at_once.INFORMATION, inputs, given, reduction, group, backend)
    ):
        return ready[0]
    pair = _checked(x, y, mask, group, from_logits)
    checks.reduction(reduction)
    marginal_weight = checks.weight("marginal_weight", marginal_weight, x)
    backend = backends.choose(backend, "mutual_information_loss", pair.anchor, x.shape[-1])
    if backend != "reference":
        weights = Weights(1.0, 1.0, marginal_weight, log_floor)
        return fused_pair(pair, weights, Request("information", reduction, backend, group))[0]
    joint = _reference_joint(pair, group)
    losses = reference.mutual_information_loss(joint, marginal_weight, log_floor)
    return reduced(losses, reduction).to(reference.loss_type(x))
