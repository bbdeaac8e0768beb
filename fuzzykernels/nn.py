"""The losses as modules. Settings go to the constructor and tensors to the call."""

from typing import Any

from torch import Tensor

from fuzzykernels import backends
from fuzzykernels.backends.distributed import Group
from fuzzykernels.backends.kinds import IGNORE_INDEX, Weight
from fuzzykernels.losses import checks
from fuzzykernels.losses.classification import classification_loss
from fuzzykernels.losses.consistency import check_kind, consistency_loss
from fuzzykernels.losses.inverse_cross_entropy import inverse_cross_entropy
from fuzzykernels.losses.mutual_information import mutual_information_loss
from fuzzykernels.losses.overclustering import overclustering_loss
from fuzzykernels.losses.processes import GroupModule
from fuzzykernels.losses.soft_cross_entropy import soft_cross_entropy
from fuzzykernels.losses.temporal_ensembling import temporal_ensembling_loss
from fuzzykernels.losses.terms import LossTerms

__all__ = [
    "ClassificationLoss",
    "ConsistencyLoss",
    "InverseCrossEntropy",
    "MutualInformationLoss",
    "OverclusteringLoss",
    "SoftCrossEntropy",
    "TemporalEnsemblingLoss",
]


class _Loss(GroupModule):
    """Keeps a function's keyword arguments as attributes, which a schedule may assign to."""

    def __init__(self, **settings: object) -> None:
        super().__init__()
        backends.check_name(str(settings["backend"]))
        checks.reduction(str(settings.get("reduction", "mean")))
        self._names = tuple(settings)
        for name, value in settings.items():
            setattr(self, name, value)

    def _settings(self) -> dict:
        return {name: getattr(self, name) for name in self._names}

    def extra_repr(self) -> str:
        return ", ".join(f"{name}={value!r}" for name, value in self._settings().items())


class InverseCrossEntropy(_Loss):
    """``fuzzykernels.inverse_cross_entropy`` as a module."""

    def __init__(
        self,
        *,
        reduction: str = "mean",
        class_dim: int = -1,
        group: Group = None,
        from_logits: bool = True,
        backend: str = "auto",
    ) -> None:
        super().__init__(
            reduction=reduction,
            class_dim=class_dim,
            group=group,
            from_logits=from_logits,
            backend=backend,
        )

    def forward(self, p: Tensor, q: Tensor, mask: Tensor | None = None) -> Tensor:
        return inverse_cross_entropy(p, q, mask=mask, **self._settings())


class MutualInformationLoss(_Loss):
    """``fuzzykernels.mutual_information_loss`` as a module."""

    def __init__(
        self,
        *,
        marginal_weight: Weight = 1.0,
        reduction: str = "mean",
        class_dim: int = -1,
        radius: int = 0,
        per_shift: bool = False,
        group: Group = None,
        from_logits: bool = True,
        backend: str = "auto",
    ) -> None:
        super().__init__(
            marginal_weight=marginal_weight,
            reduction=reduction,
            class_dim=class_dim,
            radius=radius,
            per_shift=per_shift,
            group=group,
            from_logits=from_logits,
            backend=backend,
        )

    def forward(self, x: Tensor, y: Tensor, mask: Tensor | None = None) -> Tensor:
        return mutual_information_loss(x, y, mask=mask, **self._settings())


class OverclusteringLoss(_Loss):
    """``fuzzykernels.overclustering_loss`` as a module."""

    def __init__(
        self,
        *,
        supervised_weight: Weight = 1.0,
        unsupervised_weight: Weight = 1.0,
        class_dim: int = -1,
        group: Group = None,
        from_logits: bool = True,
        backend: str = "auto",
    ) -> None:
        super().__init__(
            supervised_weight=supervised_weight,
            unsupervised_weight=unsupervised_weight,
            class_dim=class_dim,
            group=group,
            from_logits=from_logits,
            backend=backend,
        )

    def forward(
        self, anchor: Tensor, positive: Tensor, negative: Tensor, mask: Tensor | None = None
    ) -> LossTerms:
        return overclustering_loss(anchor, positive, negative, mask=mask, **self._settings())


class ClassificationLoss(_Loss):
    """``fuzzykernels.classification_loss`` as a module."""

    def __init__(
        self,
        *,
        supervised_weight: Weight = 1.0,
        unsupervised_weight: Weight = 1.0,
        ignore_index: int = IGNORE_INDEX,
        class_dim: int = -1,
        group: Group = None,
        from_logits: bool = True,
        backend: str = "auto",
    ) -> None:
        super().__init__(
            supervised_weight=supervised_weight,
            unsupervised_weight=unsupervised_weight,
            ignore_index=ignore_index,
            class_dim=class_dim,
            group=group,
            from_logits=from_logits,
            backend=backend,
        )

    def forward(
        self, anchor: Tensor, positive: Tensor, labels: Tensor, mask: Tensor | None = None
    ) -> LossTerms:
        return classification_loss(anchor, positive, labels, mask=mask, **self._settings())


class TemporalEnsemblingLoss(_Loss):
    """``fuzzykernels.temporal_ensembling_loss`` as a module. A call may override ``weight``."""

    def __init__(
        self,
        *,
        weight: Weight = 1.0,
        ignore_index: int = IGNORE_INDEX,
        class_dim: int = -1,
        group: Group = None,
        backend: str = "auto",
    ) -> None:
        super().__init__(
            weight=weight,
            ignore_index=ignore_index,
            class_dim=class_dim,
            group=group,
            backend=backend,
        )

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


class SoftCrossEntropy(_Loss):
    """``fuzzykernels.soft_cross_entropy`` as a module. ``class_weight`` is a buffer."""

    class_weight: Tensor | None

    def __init__(
        self,
        *,
        class_weight: Tensor | None = None,
        reduction: str = "mean",
        class_dim: int = -1,
        group: Group = None,
        backend: str = "auto",
    ) -> None:
        super().__init__(reduction=reduction, class_dim=class_dim, group=group, backend=backend)
        if class_weight is not None:
            checks.constants("class_weight", class_weight, "class_weight", class_weight)
        self.register_buffer("class_weight", class_weight, persistent=False)

    def forward(
        self,
        logits: Tensor,
        targets: Tensor,
        mask: Tensor | None = None,
        sample_weight: Tensor | None = None,
    ) -> Tensor:
        settings: dict[str, Any] = self._settings() | {"class_weight": self.class_weight}
        return soft_cross_entropy(
            logits, targets, mask=mask, sample_weight=sample_weight, **settings
        )


class ConsistencyLoss(_Loss):
    """``fuzzykernels.consistency_loss`` as a module."""

    def __init__(
        self,
        *,
        kind: str = "mse",
        temperature: float = 1.0,
        threshold: float = 0.0,
        reduction: str = "mean",
        class_dim: int = -1,
        group: Group = None,
        backend: str = "auto",
    ) -> None:
        check_kind(kind)
        super().__init__(
            kind=kind,
            temperature=temperature,
            threshold=threshold,
            reduction=reduction,
            class_dim=class_dim,
            group=group,
            backend=backend,
        )

    def forward(self, student: Tensor, teacher: Tensor, mask: Tensor | None = None) -> Tensor:
        return consistency_loss(student, teacher, mask=mask, **self._settings())
