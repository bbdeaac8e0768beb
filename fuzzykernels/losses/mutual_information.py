"""The joint distribution of two views' predictions, and their mutual information."""

from torch import Tensor

from fuzzykernels.backends import reference
from fuzzykernels.backends.distributed import Group
from fuzzykernels.backends.interface import Losses
from fuzzykernels.backends.kinds import LOG_FLOOR, Inputs, Kind, Options, Weight
from fuzzykernels.losses import checks
from fuzzykernels.losses.dispatch import Loss, dispatch


def _check(inputs: Inputs, options: Options) -> tuple[Inputs, Options]:
    class_dim = options.class_dim
    x, y = checks.views(("x", "y"), inputs[:2], class_dim)
    checks.joint_size("x", x, class_dim)
    radius = checks.radius("radius", options.radius, options.per_shift, x, class_dim)
    mask = checks.mask(inputs.mask, "x", x, class_dim)
    checks.reduction(options.reduction)
    return Inputs(x, y, mask=mask), options._replace(
        marginal_weight=checks.weight("marginal_weight", options.marginal_weight, x),
        # Positions come without heads, and shifts are always averaged.
        reduction="mean" if class_dim == 1 else options.reduction,
        radius=radius,
        per_shift=radius > 0 and options.per_shift,
    )


def _joint_equation(inputs: Inputs, options: Options, group: Group) -> Losses:
    if options.radius:
        return (reference.shifted_joints(inputs, options, group),)
    assert inputs.positive is not None
    x, y, mask = inputs.anchor, inputs.positive, inputs.mask
    return (reference.unnormalised_joint(x, y, mask, group, options.from_logits),)


def _equation(inputs: Inputs, options: Options, group: Group) -> Losses:
    joint = reference.normalised(*_joint_equation(inputs, options, group))
    losses = reference.mutual_information_loss(joint, options.marginal_weight, options.log_floor)
    return (reduced(losses, options.reduction).to(reference.loss_type(inputs.anchor)),)


_JOINT = Loss("mutual_information_loss", Kind.JOINT, _check, _joint_equation)
LOSS = Loss("mutual_information_loss", Kind.MUTUAL_INFORMATION, _check, _equation)


def unnormalised_joint(
    x: Tensor, y: Tensor, mask: Tensor | None, options: Options, group: Group, backend: str
) -> Tensor:
    """J + Jᵀ in float64, which adds up over the parts of a batch."""
    return dispatch(_JOINT, Inputs(x, y, mask=mask), options, group, backend)[0]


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
    class_dim: int = -1,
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
    options = Options(from_logits=bool(from_logits), class_dim=class_dim)
    joint = unnormalised_joint(x, y, mask, options, group, backend)
    return reference.normalised(joint).to(reference.loss_type(x))


def mutual_information_loss(
    x: Tensor,
    y: Tensor,
    *,
    marginal_weight: Weight = 1.0,
    mask: Tensor | None = None,
    reduction: str = "mean",
    class_dim: int = -1,
    radius: int = 0,
    per_shift: bool = False,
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
        class_dim: 1 for ``(batch, classes, *positions)``, where each position is a row.
        radius: With ``(batch, classes, height, width)``, pair each pixel of ``x`` with all of ``y``
            that are at most this far along each axis, and inside the image and the mask. Up to 64.
        per_shift: Average −I over a joint for each shift, as IIC does, in place of summing them
            into one joint first.
        group: A process group whose rows form one batch.
        from_logits: False if ``x`` and ``y`` are already probabilities.
        backend: "auto", or a name from ``available_backends``.

    >>> mutual_information_loss(torch.eye(2), torch.eye(2), from_logits=False)
    tensor(-0.6931)
    """
    options = Options(
        *(1.0, 1.0, marginal_weight, LOG_FLOOR, reduction, bool(from_logits)),
        radius=radius,
        per_shift=bool(per_shift),
        class_dim=class_dim,
    )
    return dispatch(LOSS, Inputs(x, y, mask=mask), options, group, backend)[0]
