"""A teacher's most probable classes, and how sure it is of them."""

from collections.abc import Sequence

import torch
from torch import Tensor

from fuzzykernels import backends
from fuzzykernels.backends import reference
from fuzzykernels.backends.distributed import Group
from fuzzykernels.backends.interface import Call, Forward, Losses
from fuzzykernels.backends.pool import contiguous_like
from fuzzykernels.losses import upsampling
from fuzzykernels.losses.dispatch import Loss, checks, dispatch
from fuzzykernels.losses.dispatch.arguments import CLASS_DIM, REDUCTION, Argument, view
from fuzzykernels.losses.dispatch.declaration import Results


def _equation(call: Call, group: Group) -> Losses:
    logits = upsampling.upsampled(call, _size(call)) if call.is_upsampled else call.anchor
    confidence, labels = reference.widened(logits).softmax(-1).max(-1)
    return labels, confidence


def _size(call: Call) -> tuple[int, int]:
    return call.height, call.width


class _TopClasses(Loss):
    """Its two results have no gradient."""

    has_rows, outputs = False, 2

    def check_others(self, call: Call) -> None:
        super().check_others(call)
        if call.is_upsampled:
            upsampling.check_images("teacher", call, _size(call))

    def at_once(self, call: Call, backend: str) -> Forward | None:
        is_quick = backend == "cpu" and not call.is_upsampled
        return backends.kernels(backend).forward(call, False) if is_quick else None

    def in_steps(self, call: Call, backend: str, group: Group) -> Results:
        self.check_values(call)
        results = self.empty_results(call, backend)
        labels, confidence = results[0]
        backends.kernels(backend).top_classes(call.replace(labels=labels), confidence)
        return results

    def empty_results(self, call: Call, backend: str) -> Results:
        rows = call.anchor.select(call.class_dim, 0)
        if call.is_upsampled:
            rows = rows[:, :1, :1].expand(-1, *_size(call))
        out = contiguous_like(rows, torch.int64), contiguous_like(rows, torch.float32)
        return out, rows.new_empty(0), None


_ARGUMENTS = view("teacher"), REDUCTION, CLASS_DIM
_SIDES = [
    Argument(side, "SymInt", lambda name, value, *call: checks.count(f"size's {name}", value, 1))
    for side in ("height", "width")
]
_AS_GIVEN = _TopClasses("pseudo_labels", "top_class", _ARGUMENTS, _equation)
_UPSAMPLED = _TopClasses(
    "pseudo_labels",
    "upsampled_top_class",
    (*_ARGUMENTS, *_SIDES, upsampling.ALIGN_CORNERS),
    _equation,
    variant={"upsample": "bilinear"},
)


def pseudo_labels(
    teacher: Tensor,
    *,
    size: int | Sequence[int] | None = None,
    align_corners: bool = False,
    class_dim: int = -1,
    backend: str = "auto",
) -> tuple[Tensor, Tensor]:
    """Each row's most probable class and its probability, with no gradient.

    Args:
        teacher: Logits, ``(batch, classes)`` or ``(batch, heads, classes)``.
        size: ``(height, width)``, to which ``(batch, classes, h, w)`` logits are first upsampled
            bilinearly, without being stored. It needs ``class_dim=1``.
        align_corners: As in ``F.interpolate``.
        class_dim: 1 for ``(batch, classes, *positions)``, where each position is a row.
        backend: "auto", or a name from ``available_backends``.

    >>> pseudo_labels(torch.tensor([[0.0, 2.0], [1.0, 1.0]]))
    (tensor([1, 0]), tensor([0.8808, 0.5000]))
    """
    if isinstance(teacher, Tensor) and teacher.requires_grad:
        teacher = teacher.detach()
    loss, arguments = _AS_GIVEN, [teacher, "none", class_dim]
    if size is not None:
        sides = tuple(size) if isinstance(size, (tuple, list)) else (size, size)
        if len(sides) != 2:
            raise ValueError(f"size is {size!r}; expected (height, width)")
        loss, arguments = _UPSAMPLED, [*arguments, *sides, align_corners]
    labels, confidence = dispatch(loss, tuple(arguments), None, backend)
    return labels, confidence
