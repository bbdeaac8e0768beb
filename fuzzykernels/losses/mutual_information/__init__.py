"""The joint distribution of two views' predictions, and their mutual information."""

import torch
from torch import Tensor

from fuzzykernels.backends import reference
from fuzzykernels.backends.distributed import Group, GroupChoice
from fuzzykernels.backends.interface import (
    LOG_FLOOR,
    SAVED_HEADER,
    Backward,
    Call,
    Forward,
    Losses,
    Weight,
)
from fuzzykernels.losses import joint
from fuzzykernels.losses.dispatch import dispatch
from fuzzykernels.losses.dispatch.arguments import (
    CLASS_DIM,
    FROM_LOGITS,
    MASK,
    REDUCTION,
    Argument,
    view,
    weight,
)
from fuzzykernels.losses.dispatch.declaration import Results
from fuzzykernels.losses.mutual_information import shifts


class _Information(joint.JointLoss):
    """With a radius, its steps are those of ``shifts``, and the positions keep their two axes."""

    def check(self, call: Call) -> None:
        super().check(call)
        # Positions come without heads, and shifts are always averaged.
        call.reduction = "mean" if call.planes else call.reduction

    def at_once(self, call: Call, backend: str) -> Forward | None:
        if not call.radius:
            return super().at_once(call, backend)
        if not shifts.precomputes(call, backend):
            return None
        self.check_values(call)
        return shifts.forward_with_gradients(call, backend)

    def sums(self, call: Call, backend: str, *out: Tensor | None) -> tuple[Tensor, Tensor | None]:
        return shifts.sums(call, backend) if call.radius else super().sums(call, backend, *out)

    def backward(self, call: Call, backend: str, given: Backward) -> None:
        (shifts.backward if call.radius else super().backward)(call, backend, given)


class _Joint(_Information):
    """J + Jᵀ in float64, which adds up over the parts of a batch. It has no step to finish."""

    def at_once(self, call: Call, backend: str) -> None:
        return None

    def finish(
        self, call: Call, backend: str, tallies: Tensor, joints: Tensor | None, losses: Losses
    ) -> tuple[Losses, Tensor]:
        assert joints is not None
        total = joints.sum(0, dtype=torch.float64).view(call.joint_shape)
        return (torch.add(total, total.mT, out=torch.empty_like(total)),), joints.new_ones(
            SAVED_HEADER
        )

    def empty_results(self, call: Call, backend: str) -> Results:
        _, saved, intermediate = super().empty_results(call, backend)
        total = saved.new_empty(call.joint_shape, dtype=torch.float64)
        return (total,), saved.new_empty(SAVED_HEADER), intermediate

    def backward(self, call: Call, backend: str, given: Backward) -> None:
        """That of mutual information, with the result's gradient as the coupling matrix."""
        (coupling,) = given.grad_outputs
        assert coupling is not None
        saved = torch.cat([given.saved, (coupling + coupling.mT).float().flatten()])
        super().backward(call, backend, given._replace(saved=saved, grad_outputs=(saved[0],)))


def _joint_equation(call: Call, group: Group) -> Losses:
    return ((shifts.equation if call.radius else joint.unnormalised)(call, group),)


def reduced(losses: Tensor, reduction: str) -> Tensor:
    """The heads' losses, or their mean or sum."""
    if reduction == "none":
        return losses
    return losses.mean() if reduction == "mean" else losses.sum()


def _equation(call: Call, group: Group) -> Losses:
    distribution = joint.normalised(*_joint_equation(call, group))
    losses = joint.information(distribution, call.marginal_weight, call.log_floor)
    return (reduced(losses, call.reduction).to(reference.loss_type(call.anchor)),)


_TENSORS = view("x"), view("y", "positive"), MASK
_OPTIONS = FROM_LOGITS, CLASS_DIM, *shifts.ARGUMENTS
_OWN = weight("marginal_weight"), Argument("log_floor", "float"), REDUCTION
JOINT = _Joint("joint_distribution", "mutual_information", (*_TENSORS, *_OPTIONS), _joint_equation)
LOSS = _Information(
    "mutual_information_loss", "mutual_information", (*_TENSORS, *_OWN, *_OPTIONS), _equation
)


def joint_distribution(
    x: Tensor,
    y: Tensor,
    *,
    mask: Tensor | None = None,
    class_dim: int = -1,
    group: GroupChoice = None,
    from_logits: bool = True,
    backend: str = "auto",
) -> Tensor:
    """P = (J + Jᵀ) / 2ΣJ with J = softmax(x)ᵀ softmax(y): ``([heads,] classes, classes)``.

    P is differentiable, and all zeros if no row counts. The arguments are those of
    ``mutual_information_loss``.

    >>> joint_distribution(torch.eye(2), torch.eye(2), from_logits=False).tolist()
    [[0.5, 0.0], [0.0, 0.5]]
    """
    (total,) = dispatch(JOINT, (x, y, mask, from_logits, class_dim, False, 0), group, backend)
    return joint.normalised(total).to(reference.loss_type(x))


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
    group: GroupChoice = None,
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
        group: "world" or a process group, whose rows form one batch; or "local".
        from_logits: False if ``x`` and ``y`` are already probabilities.
        backend: "auto", or a name from ``available_backends``.

    >>> mutual_information_loss(torch.eye(2), torch.eye(2), from_logits=False)
    tensor(-0.6931)
    """
    options = LOG_FLOOR, reduction, from_logits, class_dim, per_shift, radius
    return dispatch(LOSS, (x, y, mask, marginal_weight, *options), group, backend)[0]
