"""Self-distillation over a wide last layer, whose logits exist a few rows at a time.

The fused pass finds the gradients with the losses, while each piece of logits is at hand.
"""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from fuzzykernels import backends
from fuzzykernels.backends import distributed, reference
from fuzzykernels.backends.distributed import Group, GroupChoice
from fuzzykernels.backends.interface import SAVED_HEADER, Backward, Call, Gradients, Losses, Weight
from fuzzykernels.backends.pool import contiguous_like
from fuzzykernels.backends.reading import is_free_to_read
from fuzzykernels.losses.dispatch import Loss, checks, dispatch
from fuzzykernels.losses.dispatch.arguments import REDUCTION, Argument, bounded, not_negative
from fuzzykernels.losses.dispatch.declaration import Passed, Results

# Of a piece: enough rows for the products to run at full speed, and on a GPU enough logits to hide
# the launches.
_ROWS, _GPU_LOGITS = 320, 2**25
_MOST_CLASSES = 2**24


def _equation(call: Call, group: Group) -> Losses:
    center = 0 if call.center is None else call.center
    teacher = reference.widened(call.teacher @ call.teacher_weight.T) - center
    t = reference.log_softmax(reference.tempered(teacher, call.temperature)).exp()
    student = reference.widened(call.anchor @ call.positive.T)
    log_p = reference.log_softmax(reference.tempered(student, call.student_temperature))
    if call.pairs is not None:
        log_p, t = log_p[call.pairs[:, 0]], t[call.pairs[:, 1]]
    return _weighted(-(t * log_p).sum(-1), call)


def _weighted(losses: Tensor, call: Call) -> Losses:
    losses = losses.where(call.sample_weight != 0, 0) * call.sample_weight
    return (losses if call.reduction == "none" else losses.sum(),)


def _summed_by(index: Tensor, rows: Tensor, count: int) -> Tensor:
    """``index_add``, in an order that is fixed on a GPU too."""
    return torch.ops.aten.embedding_dense_backward(rows, index.contiguous(), count, -1, False)


class _Pass:
    """The pairs' losses, and the gradients of their sum with given factors."""

    def __init__(self, call: Call, backend: str, needed: Sequence[bool]) -> None:
        self.call, self.kernels = call, backends.kernels(backend)
        student, weight, dtype = call.anchor, call.positive, getattr(torch, call.product_type)
        self.student, self.teacher = student.to(dtype), call.teacher.to(dtype)
        self.weight, self.teacher_weight = weight.to(dtype), call.teacher_weight.to(dtype)
        self.by_student = contiguous_like(student, torch.float32) if needed[0] else None
        self.by_weight = contiguous_like(weight, torch.float32) if needed[1] else None
        self.has_begun = False
        self.step = _ROWS if backend == "cpu" else max(_ROWS, _GPU_LOGITS // len(weight))
        rows = min(self.step, max(len(student), len(self.teacher)))
        like = self.weight[:, 0].expand(rows, -1)
        self.room = [contiguous_like(like) for _ in range(1 + (call.pairs is None))]
        self.saved = student.new_ones(SAVED_HEADER, dtype=torch.float32)

    def run(self, slopes: Tensor) -> tuple[Tensor, Gradients]:
        if self.call.pairs is None:
            losses = self._sweep(self.student, self.teacher, slopes, self.by_student, self.student)
        else:
            losses = self._crossed(slopes)
        if self.by_weight is not None and not self.has_begun:
            self.by_weight.zero_()
        return losses, (self.by_student, self.by_weight, None)

    def _crossed(self, slopes: Tensor) -> Tensor:
        """Each row's logits are made once, however many pairs it is in.

        With u uniform, −t·ln p = −u·ln p + (u − t)·logits. The first part is the student's loss
        against a teacher of zeros, and the second is linear in the student.
        """
        own, other = self.call.pairs.unbind(1)
        students, teachers = len(self.student), len(self.teacher)
        features, slopes = self.student[own].float(), slopes[:, None]
        shares = _summed_by(own, slopes, students)[:, 0]
        losses = self._sweep(self.student, None, shares, self.by_student, self.student)
        partners = _summed_by(other, slopes * features, teachers).to(self.student.dtype)
        pulls = features.new_empty(self.teacher.shape[0], features.shape[1])
        self._sweep(None, self.teacher, slopes.new_ones(teachers), pulls, partners)
        pulls = pulls[other]
        if self.by_student is not None:
            self.by_student += _summed_by(own, slopes * pulls, students)
        return losses[own] + (features * pulls).sum(-1)

    def _sweep(
        self,
        student: Tensor | None,
        teacher: Tensor | None,
        slopes: Tensor,
        pulls: Tensor | None,
        partners: Tensor,
    ) -> Tensor:
        """Row against row, where a missing side has logits of 0. With g for the gradient by the
        student's logits, it writes g·W to ``pulls``, and adds gᵀ·partners to the weight's."""
        losses = slopes.new_empty(len(slopes))
        sides = (student, self.weight), (teacher, self.teacher_weight)
        zeros = self.weight.new_zeros(len(self.weight))
        center = None if teacher is None else self.call.center
        call = self.call.replace(center=center, sample_weight=None, reduction="none")
        for start in range(0, len(slopes), self.step):
            rows = slice(start, start + self.step)
            room = [each[: len(losses[rows])] for each in self.room]
            call.anchor, call.positive = (
                zeros.expand_as(out) if side is None else torch.mm(side[rows], weight.T, out=out)
                for (side, weight), out in zip(sides, (room[0], room[-1]), strict=True)
            )
            gradient = None if pulls is None and self.by_weight is None else room[0]
            given = Backward(self.saved, None, (slopes[rows],), (gradient, None, None))
            self.kernels.backward(call, given._replace(rows=losses[rows]))
            if pulls is not None:
                pulls[rows] = room[0] @ self.weight
            if self.by_weight is not None:
                self._add_product(self.by_weight, room[0].T, partners[rows])
        return losses

    def _add_product(self, total: Tensor, left: Tensor, right: Tensor) -> None:
        if left.dtype == total.dtype:
            total.addmm_(left, right, beta=int(self.has_begun))
        else:
            (total.add_ if self.has_begun else total.copy_)(left @ right)
        self.has_begun = True


class _Distillation(Loss):
    """``saved`` and ``intermediate`` are the gradients by the features and by the weight."""

    has_rows = False

    def check(self, call: Call) -> None:
        """Its function has checked the tensors, before it gathered their pairs."""
        self.check_others(call)

    def at_once(self, call: Call, backend: str) -> None:
        return None

    def _ahead(self, call: Call) -> tuple[bool, bool]:
        """Which gradients the forward pass finds. In float16 they wait for a ``GradScaler``."""
        is_early = call.reduction != "none" and call.product_type != "float16"
        return is_early and call.trains_student, is_early and call.trains_weight

    def _run(self, call: Call, backend: str, needed: Sequence[bool], slopes: Tensor) -> Any:
        with torch.autocast(slopes.device.type, enabled=False), torch.no_grad():
            return _Pass(call, backend, needed).run(slopes)

    def in_steps(self, call: Call, backend: str, group: Group) -> Results:
        self.check_values(call)
        losses, gradients = self._run(call, backend, self._ahead(call), call.sample_weight)
        saved = losses.new_empty(0) if gradients[0] is None else gradients[0]
        return _weighted(losses, call), saved, gradients[1]

    def gradients(self, arguments: Sequence[Any], backend: str, passed: Passed) -> Gradients:
        call, needed = self.restored(arguments), passed[3]
        found: Any = passed[:2]
        upstream: Any = passed[2][0]
        if not any(self._ahead(call)):
            found, upstream = self._run(call, backend, needed, upstream * call.sample_weight)[1], 1
        by_student, by_weight = (
            torch.mul(found[n], upstream, out=contiguous_like(view)) if needed[n] else None
            for n, view in enumerate((call.anchor, call.positive))
        )
        return by_student, by_weight, None

    def empty_results(self, call: Call, backend: str) -> Results:
        weights, ahead = call.sample_weight, self._ahead(call)
        losses = weights.new_empty(weights.shape if call.reduction == "none" else ())
        saved = weights.new_empty(call.anchor.shape if ahead[0] else 0)
        return (losses,), saved, weights.new_empty(call.positive.shape) if ahead[1] else None

    def empty_gradient(self, view: int, arguments: Sequence[Any], upstream: list[Tensor]) -> Tensor:
        return contiguous_like(arguments[view])


_LOSS = _Distillation(
    "linear_distillation_loss",
    "distillation",
    (
        Argument("student", "view", field="anchor"),
        Argument("student_weight", "view", field="positive"),
        *(Argument("teacher", "scores"), Argument("teacher_weight", "scores")),
        Argument("pairs", "rows"),
        Argument("sample_weight", "rows", check_values=not_negative("0 or more")),
        Argument("center", "classes"),
        bounded("student_temperature", 1e-30, 1e30),
        bounded("teacher_temperature", 1e-30, 1e30)._replace(field="temperature"),
        *(REDUCTION, Argument("product_type", "str")),
        *(Argument("trains_student", "bool"), Argument("trains_weight", "bool")),
    ),
    _equation,
)


def _product_type(matrices: dict[str, Any]) -> str:
    """The type in which the checked features meet their weights."""
    student = matrices["student"]
    for name, given in matrices.items():
        if checks.tensor(name, given, checks.FLOATS, student, "student").dim() != 2:
            expected = "(classes, dim)" if "weight" in name else "(rows, dim)"
            raise ValueError(f"{name} has shape {tuple(given.shape)}; expected {expected}")
        types = given.dtype, student.dtype
        if types[0] != types[1] and (torch.float64 in types or not checks.is_autocast(student)):
            raise TypeError(
                f"{name} has type {types[0]} but student has {types[1]}; cast them to one type"
            )
    classes = len(matrices["student_weight"])
    for name in ("student", "teacher"):
        weight, features = matrices[f"{name}_weight"], matrices[name]
        checks.shaped(f"{name}_weight", weight, (classes, features.shape[1]), features, name)
    if not 2 <= classes <= _MOST_CLASSES:
        raise ValueError(f"student_weight has {classes:,} rows; expected 2 to {_MOST_CLASSES:,}")
    is_cast = checks.is_autocast(student) and student.dtype != torch.float64
    dtype = torch.get_autocast_dtype(student.device.type) if is_cast else student.dtype
    return str(dtype).removeprefix("torch.")


def _checked_pairs(pairs: Any, student: Tensor, teacher: Tensor) -> tuple[Tensor, Tensor]:
    """The pairs within range, and which were. Only the CPU can refuse the others without a wait."""
    checks.tensor("pairs", pairs, checks.INTEGERS, student, "student")
    if pairs.dim() != 2 or pairs.shape[1] != 2:
        raise ValueError(f"pairs has shape {tuple(pairs.shape)}; expected (n, 2)")
    pairs, counts = pairs.long(), (student.shape[0], teacher.shape[0])
    safe = torch.stack([pairs[:, n].clamp(0, counts[n] - 1) for n in range(2)], 1)
    is_valid = (safe == pairs).all(1)
    if (pairs.shape[0] and 0 in counts) or (is_free_to_read(pairs) and not is_valid.all()):
        raise ValueError(
            f"pairs holds {pairs[is_valid.int().argmin()].tolist()} but student has {counts[0]} "
            f"rows and teacher {counts[1]}; expected a row of each, counted from 0"
        )
    return safe, is_valid


def _constant(name: str, given: Any, count: int, like: Tensor, of: str) -> Tensor:
    """A vector, which may come as DINO keeps its center: with more axes of one."""
    checks.tensor(name, given, checks.NUMBERS, like, "student")
    if given.numel() != count or given.shape[-1:] != (count,):
        raise ValueError(f"{name} has shape {tuple(given.shape)}; expected ({count},), for {of}")
    # A copy, since a center is often updated in place before the backward pass.
    return given.detach().flatten().to(reference.loss_type(like), copy=True)


def linear_distillation_loss(
    student: Tensor,
    student_weight: Tensor,
    teacher: Tensor,
    teacher_weight: Tensor,
    *,
    student_temperature: Weight = 0.1,
    teacher_temperature: Weight = 0.04,
    center: Tensor | None = None,
    pairs: Tensor | None = None,
    sample_weight: Tensor | None = None,
    reduction: str = "mean",
    group: GroupChoice = None,
    backend: str = "auto",
) -> Tensor:
    """−Σ t·ln p between two last layers' outputs, which are never stored whole.

    p = softmax(student·Wₛᵀ / τₛ), and t = softmax((teacher·Wₜᵀ − center) / τₜ).

    Args:
        student, teacher: Features, ``(rows, dim)``. The teacher gets no gradient.
        student_weight, teacher_weight: Wₛ and Wₜ, ``(classes, dim)``, as ``nn.Linear`` has them.
        student_temperature, teacher_temperature: τₛ and τₜ, numbers or 0-d tensors.
        center: Constant, ``(classes,)``.
        pairs: Integers, ``(n, 2)``: a student's row and a teacher's. Without it, row i meets row i.
        sample_weight: A factor on each pair's loss. The mean divides by their sum.
        reduction: "mean" over the pairs, "sum", or "none" for a loss a pair.
        group: "world" or a process group, whose pairs form one batch; or "local".
        backend: "auto", or a name from ``available_backends``.

    >>> features, weight = torch.ones(3, 8), torch.zeros(4, 8)
    >>> linear_distillation_loss(features, weight, features, weight)
    tensor(1.3863)
    """
    weights = {"student_weight": student_weight, "teacher_weight": teacher_weight}
    product_type = _product_type({"student": student, "teacher": teacher, **weights})
    count, is_valid = student.shape[0], None
    if pairs is not None:
        pairs, is_valid = _checked_pairs(pairs, student, teacher)
        count = pairs.shape[0]
        # A pair of its own takes four products, and a row that pairs share takes three.
        if 4 * count <= 3 * (student.shape[0] + teacher.shape[0]):
            student, teacher = functional.embedding(pairs[:, 0], student), teacher[pairs[:, 1]]
            pairs = None
    elif teacher.shape[0] != count:
        raise ValueError(
            f"student has {count} rows but teacher has {teacher.shape[0]}; pass pairs= to say "
            "which meet"
        )
    if center is not None:
        center = _constant("center", center, len(student_weight), student, "each class")
    if sample_weight is None:
        shares = student.new_ones(count, dtype=reference.loss_type(student))
    else:
        shares = _constant("sample_weight", sample_weight, count, student, "each pair")
    shares = shares if is_valid is None else shares.where(is_valid, math.nan)

    trains = torch.is_grad_enabled()
    joined = None if group is None else distributed.resolved(group, trains)
    is_mean = checks.reduction(reduction) == "mean"
    arguments = (
        *(
            student,
            student_weight,
            teacher.detach(),
            teacher_weight.detach(),
            pairs,
            shares,
            center,
        ),
        *(student_temperature, teacher_temperature, "sum" if is_mean else reduction, product_type),
        *(trains and student.requires_grad, trains and student_weight.requires_grad),
    )
    loss = dispatch(_LOSS, arguments, None, backend)[0]
    if reduction == "none":
        return distributed.kept_local(loss, joined)
    divisor = distributed.summed(shares.sum(), joined) if is_mean else torch.ones_like(loss)
    return distributed.summed(loss, joined) / divisor.masked_fill(divisor == 0, 1)
