"""The losses as modules. Settings go to the constructor and tensors to the call."""

import inspect
from collections.abc import Callable
from typing import Any, ClassVar

from torch import Tensor

from fuzzykernels import backends
from fuzzykernels.backends import distributed
from fuzzykernels.backends.interface import Weight
from fuzzykernels.losses.classification import classification_loss
from fuzzykernels.losses.consistency import check_kind, consistency_loss
from fuzzykernels.losses.cross_entropy import check_upsample, cross_entropy
from fuzzykernels.losses.dispatch import checks
from fuzzykernels.losses.distillation import linear_distillation_loss
from fuzzykernels.losses.inverse_cross_entropy import inverse_cross_entropy
from fuzzykernels.losses.mutual_information import mutual_information_loss
from fuzzykernels.losses.overclustering import overclustering_loss
from fuzzykernels.losses.soft_cross_entropy import soft_cross_entropy
from fuzzykernels.losses.temporal_ensembling import temporal_ensembling_loss
from fuzzykernels.losses.terms import LossTerms

__all__ = [
    "ClassificationLoss",
    "ConsistencyLoss",
    "CrossEntropy",
    "InverseCrossEntropy",
    "LinearDistillationLoss",
    "MutualInformationLoss",
    "OverclusteringLoss",
    "SoftCrossEntropy",
    "TemporalEnsemblingLoss",
]

_OF_A_BATCH = ("mask", "sample_weight", "center", "pairs")
_CHECKS: dict[str, Callable[[Any], object]] = {
    "backend": backends.check_name,
    "group": distributed.check_group,
    "kind": check_kind,
    "reduction": checks.reduction,
    "upsample": check_upsample,
}


class _Loss(distributed.GroupModule):
    """Keeps its function's keyword arguments as attributes, which a schedule may assign to."""

    __signature__: ClassVar[inspect.Signature]

    def __init_subclass__(cls, function: Callable[..., Any] | None = None) -> None:
        if function is not None:
            given = inspect.signature(function).parameters.values()
            settings = [p for p in given if p.kind is p.KEYWORD_ONLY and p.name not in _OF_A_BATCH]
            cls.__signature__ = inspect.Signature(settings)
            cls.__doc__ = f"``fuzzykernels.{function.__name__}`` as a module. {cls.__doc__ or ''}"

    def __init__(self, **settings: Any) -> None:
        super().__init__()
        bound = type(self).__signature__.bind(**settings)
        bound.apply_defaults()
        self._names = tuple(bound.arguments)
        for name, value in bound.arguments.items():
            _CHECKS.get(name, id)(value)
            if name == "class_weight":
                value = value if value is None else checks.tensor(name, value, checks.NUMBERS)
                self.register_buffer(name, value, persistent=False)
            else:
                setattr(self, name, value)

    def _settings(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in self._names}

    def extra_repr(self) -> str:
        return ", ".join(f"{name}={value!r}" for name, value in self._settings().items())


class InverseCrossEntropy(_Loss, function=inverse_cross_entropy):
    def forward(self, p: Tensor, q: Tensor, mask: Tensor | None = None) -> Tensor:
        return inverse_cross_entropy(p, q, mask=mask, **self._settings())


class MutualInformationLoss(_Loss, function=mutual_information_loss):
    def forward(self, x: Tensor, y: Tensor, mask: Tensor | None = None) -> Tensor:
        return mutual_information_loss(x, y, mask=mask, **self._settings())


class OverclusteringLoss(_Loss, function=overclustering_loss):
    def forward(
        self, anchor: Tensor, positive: Tensor, negative: Tensor, mask: Tensor | None = None
    ) -> LossTerms:
        return overclustering_loss(anchor, positive, negative, mask=mask, **self._settings())


class ClassificationLoss(_Loss, function=classification_loss):
    def forward(
        self, anchor: Tensor, positive: Tensor, labels: Tensor, mask: Tensor | None = None
    ) -> LossTerms:
        return classification_loss(anchor, positive, labels, mask=mask, **self._settings())


class TemporalEnsemblingLoss(_Loss, function=temporal_ensembling_loss):
    """A call may override ``weight``."""

    def forward(
        self,
        logits: Tensor,
        targets: Tensor,
        labels: Tensor,
        weight: Weight | None = None,
        mask: Tensor | None = None,
    ) -> LossTerms:
        settings = self._settings()
        if weight is not None:
            settings["weight"] = weight
        return temporal_ensembling_loss(logits, targets, labels, mask=mask, **settings)


class SoftCrossEntropy(_Loss, function=soft_cross_entropy):
    """``class_weight`` is a buffer."""

    def forward(
        self,
        logits: Tensor,
        targets: Tensor,
        mask: Tensor | None = None,
        sample_weight: Tensor | None = None,
    ) -> Tensor:
        # A module that was pickled by release 0.1 does not list its buffer among its settings.
        settings: dict[str, Any] = self._settings() | {"class_weight": self.class_weight}
        return soft_cross_entropy(
            logits, targets, mask=mask, sample_weight=sample_weight, **settings
        )


class CrossEntropy(_Loss, function=cross_entropy):
    """``class_weight`` is a buffer."""

    def forward(
        self,
        logits: Tensor,
        labels: Tensor,
        mask: Tensor | None = None,
        sample_weight: Tensor | None = None,
    ) -> Tensor:
        rows: dict[str, Any] = {"mask": mask, "sample_weight": sample_weight}
        return cross_entropy(logits, labels, **rows, **self._settings())


class LinearDistillationLoss(_Loss, function=linear_distillation_loss):
    def forward(
        self,
        student: Tensor,
        student_weight: Tensor,
        teacher: Tensor,
        teacher_weight: Tensor,
        center: Tensor | None = None,
        pairs: Tensor | None = None,
        sample_weight: Tensor | None = None,
    ) -> Tensor:
        rest: dict[str, Any] = {"center": center, "pairs": pairs, "sample_weight": sample_weight}
        return linear_distillation_loss(
            student, student_weight, teacher, teacher_weight, **rest, **self._settings()
        )


class ConsistencyLoss(_Loss, function=consistency_loss):
    def forward(self, student: Tensor, teacher: Tensor, mask: Tensor | None = None) -> Tensor:
        return consistency_loss(student, teacher, mask=mask, **self._settings())
