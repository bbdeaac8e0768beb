"""A student's distance from a teacher: the losses of Π, Mean Teacher, UDA and FixMatch."""

from functools import partial

from torch import Tensor

from fuzzykernels.backends import reference
from fuzzykernels.backends.distributed import Group
from fuzzykernels.backends.interface import Losses
from fuzzykernels.backends.kinds import Inputs, Kind, Options
from fuzzykernels.losses import checks
from fuzzykernels.losses.dispatch import Loss, dispatch


def _check(inputs: Inputs, options: Options) -> tuple[Inputs, Options]:
    student, teacher = checks.views(("student", "teacher"), inputs[:2], options.class_dim)
    mask = checks.mask(inputs.mask, "student", student, options.class_dim)
    checks.reduction(options.reduction)
    return Inputs(student, teacher, mask=mask), options._replace(
        temperature=checks.number("temperature", options.temperature, 1e-30, 1e30),
        threshold=checks.number("threshold", options.threshold, 0, 1),
    )


def _equation(kind: Kind, inputs: Inputs, options: Options, group: Group) -> Losses:
    return (reference.consistency(kind, inputs, options, group),)


_KINDS = {"mse": Kind.CONSISTENCY_MSE, "kl": Kind.CONSISTENCY_KL, "pseudo_label": Kind.PSEUDO_LABEL}
_LOSSES = {
    name: Loss("consistency_loss", kind, _check, partial(_equation, kind))
    for name, kind in _KINDS.items()
}


def check_kind(kind: str) -> None:
    """Refuse a name that is no distance's."""
    if not isinstance(kind, str) or kind not in _LOSSES:
        raise ValueError(f"kind is {kind!r}; expected 'mse', 'kl' or 'pseudo_label'")


def consistency_loss(
    student: Tensor,
    teacher: Tensor,
    *,
    kind: str = "mse",
    temperature: float = 1.0,
    threshold: float = 0.0,
    mask: Tensor | None = None,
    reduction: str = "mean",
    class_dim: int = -1,
    group: Group = None,
    backend: str = "auto",
) -> Tensor:
    """How far p = softmax(student) lies from t = softmax(teacher / temperature).

    Args:
        student, teacher: Logits, ``(batch, classes)`` or ``(batch, heads, classes)``. Detach a
            teacher that is to get no gradient.
        kind: A row's loss. "mse" is mean (p − t)², "kl" is Σ t·ln(t/p), and "pseudo_label" is
            −ln p[argmax t], which gives the teacher no gradient.
        temperature: Below 1 it sharpens the teacher.
        threshold: A row whose largest softmax(teacher) is under this adds 0, and still counts in
            the mean. The temperature plays no part in that.
        mask: Boolean ``(batch,)``, the rows that count. Other rows may hold anything.
        reduction: "mean" over counted rows and heads, "sum", or "none" for ``(batch[, heads])``.
        class_dim: 1 for ``(batch, classes, *positions)``, where each position is a row.
        group: A process group whose rows form one batch.
        backend: "auto", or a name from ``available_backends``.

    >>> teacher = torch.tensor([[9.0, 0.0], [1.0, 0.0]])
    >>> consistency_loss(torch.zeros(2, 2), teacher, kind="pseudo_label", threshold=0.95)
    tensor(0.3466)
    """
    check_kind(kind)
    if kind == "pseudo_label" and isinstance(teacher, Tensor) and teacher.requires_grad:
        teacher = teacher.detach()
    options = Options(
        reduction=reduction, temperature=temperature, threshold=threshold, class_dim=class_dim
    )
    return dispatch(_LOSSES[kind], Inputs(student, teacher, mask=mask), options, group, backend)[0]
