"""A student's distance from a teacher: the losses of Π, Mean Teacher, UDA and FixMatch."""

from functools import partial

import torch
from torch import Tensor

from fuzzykernels.backends import reference
from fuzzykernels.backends.distributed import Group, GroupChoice
from fuzzykernels.backends.interface import Call, Losses, Weight
from fuzzykernels.losses.dispatch import Loss, dispatch
from fuzzykernels.losses.dispatch.arguments import CLASS_DIM, MASK, REDUCTION, bounded, view


def _rows(call: Call, student: Tensor, teacher: Tensor, mask: Tensor | None) -> Tensor:
    student, teacher = (reference.guarded(mask, reference.widened(v)) for v in (student, teacher))
    is_kept = None
    if call.kind == "pseudo_label" or isinstance(call.threshold, Tensor) or call.threshold > 0:
        confidence = teacher.detach().softmax(-1).amax(-1, keepdim=True)
        is_kept = ~(confidence < call.threshold)
        student = reference.guarded(is_kept[..., 0], student)
    student = reference.tempered(student, call.student_temperature)
    if call.kind == "consistency_mse":
        t = reference.tempered(teacher, call.temperature).softmax(-1)
        losses = (student.softmax(-1) - t).square().mean(-1)
    elif call.kind == "consistency_kl":
        log_t = reference.log_softmax(reference.tempered(teacher, call.temperature))
        t, log_ratio = log_t.exp(), log_t - reference.log_softmax(student)
        if not reference.is_finite(log_ratio):
            log_ratio = torch.where(t == 0, 0, log_ratio)
        losses = (t * log_ratio).sum(-1)
    else:
        # The factor is −1, or NaN for a teacher with no softmax.
        picked = reference.log_softmax(student).gather(-1, teacher.argmax(-1, keepdim=True))
        losses = ((0 * confidence - 1) * picked)[..., 0]
    return losses if is_kept is None else torch.where(is_kept[..., 0], losses, 0)


def _equation(call: Call, group: Group) -> Losses:
    losses = reference.by_rows(partial(_rows, call), call.anchor, call.positive, call.mask)
    return (reference.reduced(losses, call.mask, call.reduction, group),)


_ARGUMENTS = (
    *(view("student"), view("teacher", "positive"), MASK),
    *(bounded("temperature", 1e-30, 1e30), bounded("student_temperature", 1e-30, 1e30)),
    *(bounded("threshold", 0, 1), REDUCTION, CLASS_DIM),
)
_KERNELS = {"mse": "consistency_mse", "kl": "consistency_kl", "pseudo_label": "pseudo_label"}
_LOSSES = {
    kind: Loss("consistency_loss", kernels, _ARGUMENTS, _equation, variant={"kind": kind})
    for kind, kernels in _KERNELS.items()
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
    temperature: Weight = 1.0,
    student_temperature: Weight = 1.0,
    threshold: Weight = 0.0,
    mask: Tensor | None = None,
    reduction: str = "mean",
    class_dim: int = -1,
    group: GroupChoice = None,
    backend: str = "auto",
) -> Tensor:
    """How far a student's probabilities p lie from a teacher's t.

    p = softmax(student / student_temperature), and t = softmax(teacher / temperature).

    Args:
        student, teacher: Logits, ``(batch, classes)`` or ``(batch, heads, classes)``. Detach a
            teacher that is to get no gradient.
        kind: A row's loss. "mse" is mean (p − t)², "kl" is Σ t·ln(t/p), and "pseudo_label" is
            −ln p[argmax t], which gives the teacher no gradient.
        temperature, student_temperature: Below 1 they sharpen. They and ``threshold`` may be 0-d
            tensors, which a schedule can change under ``torch.compile`` or a CUDA graph.
        threshold: A row whose largest softmax(teacher) is under this adds 0, and still counts in
            the mean. The temperature plays no part in that.
        mask: Boolean ``(batch,)``, the rows that count. Other rows may hold anything.
        reduction: "mean" over counted rows and heads, "sum", or "none" for ``(batch[, heads])``.
        class_dim: 1 for ``(batch, classes, *positions)``, where each position is a row.
        group: "world" or a process group, whose rows form one batch; or "local".
        backend: "auto", or a name from ``available_backends``.

    >>> teacher = torch.tensor([[9.0, 0.0], [1.0, 0.0]])
    >>> consistency_loss(torch.zeros(2, 2), teacher, kind="pseudo_label", threshold=0.95)
    tensor(0.3466)
    """
    check_kind(kind)
    if kind == "pseudo_label" and isinstance(teacher, Tensor) and teacher.requires_grad:
        teacher = teacher.detach()
    numbers = temperature, student_temperature, threshold
    arguments = student, teacher, mask, *numbers, reduction, class_dim
    return dispatch(_LOSSES[kind], arguments, group, backend)[0]
