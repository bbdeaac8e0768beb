"""Temporal ensembling with its state: a moving average of each sample's predictions."""

from collections.abc import Callable
from typing import Any, Self

import torch
from torch import Tensor

from fuzzykernels import backends
from fuzzykernels.backends import distributed, reference, values
from fuzzykernels.backends.distributed import Group
from fuzzykernels.backends.interface import Losses
from fuzzykernels.backends.kinds import (
    IGNORE_INDEX,
    LOG_FLOOR,
    Inputs,
    Kind,
    Options,
    Weight,
    updating_rows,
)
from fuzzykernels.losses import checks, temporal_ensembling
from fuzzykernels.losses.dispatch import Loss, dispatch
from fuzzykernels.losses.processes import GroupModule, ProcessState, notice_processes
from fuzzykernels.losses.terms import LossTerms

_FORMAT = 1


def _bad_state(samples: int, classes: int) -> ValueError:
    return ValueError(
        f"the ensemble's state must be contiguous float32 averages, ({samples}, {classes}), "
        "and int64 counts on one device; restore it with load_state_dict"
    )


def _check(inputs: Inputs, options: Options) -> tuple[Inputs, Options]:
    """The state is checked on every call: kernels write to it, and anyone can assign to it."""
    logits, averages, counts = inputs.anchor, inputs.averages, inputs.counts
    assert averages is not None and counts is not None
    checks.scores("logits", logits, with_heads=False)
    index = checks.integers("index", inputs.index, "logits", logits)
    labels = checks.labels(inputs.labels, "logits", logits, options)
    mask = checks.mask(inputs.mask, "logits", logits)
    weight = checks.weight("weight", options.unsupervised_weight, logits)
    momentum = checks.momentum(options.momentum)
    samples, classes = averages.shape
    if logits.shape[1] != classes:
        raise ValueError(f"logits has {logits.shape[1]} classes but the ensemble has {classes}")
    checks.same_device("logits", logits, "the ensemble", averages)
    if not (
        (averages.dtype, counts.dtype) == (torch.float32, torch.int64)
        and counts.shape == (samples,)
        and averages.is_contiguous()
        and counts.is_contiguous()
        and counts.device == averages.device
    ):
        raise _bad_state(samples, classes)
    options = options._replace(unsupervised_weight=weight, momentum=momentum)
    return inputs._replace(index=index, labels=labels, mask=mask), options


def _equation(inputs: Inputs, options: Options, group: Group) -> Losses:
    targets = reference.ensemble_targets(inputs, options)
    terms = temporal_ensembling.equation(inputs._replace(targets=targets), options, group)
    if options.update:
        logits, index = inputs.anchor, updating_rows(inputs)
        if group is not None:
            logits, index = distributed.gather_rows(logits, index, group)
        reference.ensemble_update(inputs._replace(anchor=logits, index=index), options)
    return terms


_LOSS = Loss("TemporalEnsemble", Kind.ENSEMBLE, _check, _equation)


class TemporalEnsemble(GroupModule, ProcessState):
    """The temporal-ensembling loss, with a target kept for every sample of the data set.

    A call reads the batch's targets, computes ``temporal_ensembling_loss`` and then, unless in
    ``eval()``, updates them: z̃ += (1 − α) / (1 − α^t) · (z − z̃), with t counted per sample.

    A sample seen for the first time adds 0 to the unsupervised term. Duplicates in a batch all
    read the old target, and the last one updates it. A non-finite row updates nothing.
    Call it outside any ``torch.utils.checkpoint``, which would repeat the update.

    Args:
        samples, classes: The size of the data set and of a prediction.
        momentum: α, with 0 ≤ α < 1.
        average: "probabilities", or "logits" to apply softmax on reading.
        group: A process group whose rows form one batch. Every process keeps all targets.
        backend: "auto", or a name from ``available_backends``.
        ignore_index: A label, such as 255, that also means unlabelled.

    >>> ensemble = TemporalEnsemble(samples=1000, classes=2)
    >>> index, labels = torch.tensor([7]), torch.tensor([-1])
    >>> _ = ensemble(torch.tensor([[0.9, 0.1]]).log(), index, labels)
    >>> ensemble(torch.zeros(1, 2), index, labels).unsupervised
    tensor(0.1600)
    >>> ensemble.targets()[7]
    tensor([0.6500, 0.3500])
    """

    averages: Tensor
    counts: Tensor
    ignore_index = IGNORE_INDEX  # for a module that was pickled without one

    def __init__(
        self,
        samples: int,
        classes: int,
        momentum: float = 0.6,
        average: str = "probabilities",
        group: Group = None,
        backend: str = "auto",
        *,
        ignore_index: int = IGNORE_INDEX,
    ) -> None:
        super().__init__()
        if average not in ("probabilities", "logits"):
            raise ValueError(f"average is {average!r}; expected 'probabilities' or 'logits'")
        backends.check_name(backend)
        checks.group(group)
        self.samples = checks.count("samples", samples, 1)
        self.classes = checks.count("classes", classes, 2)
        self.momentum = checks.momentum(momentum)
        self.average = average
        self.group = group
        self.backend = backend
        self.ignore_index = ignore_index
        self.register_buffer("averages", torch.zeros(samples, classes, dtype=torch.float32))
        self.register_buffer("counts", torch.zeros(samples, dtype=torch.int64))
        # Buffers, since formats such as safetensors drop a state dict's metadata.
        self.register_buffer("format", torch.tensor(_FORMAT))
        self.register_buffer("of_logits", torch.tensor(average == "logits"))

    def forward(
        self,
        logits: Tensor,
        index: Tensor,
        labels: Tensor,
        weight: Weight = 1.0,
        *,
        mask: Tensor | None = None,
    ) -> LossTerms:
        """The loss of one batch.

        Args:
            logits: ``(batch, classes)``.
            index: Integers, ``(batch,)``: each row's position in the data set, not in the batch.
            labels: Integers, ``(batch,)``. A negative label means unlabelled.
            weight: The unsupervised term's weight, a float or a 0-d tensor.
            mask: Boolean ``(batch,)``, the rows that count. Others may hold anything, and update
                nothing.
        """
        buffers: Any = self._buffers
        averages, counts, update = buffers["averages"], buffers["counts"], self.training
        if averages.shape != (self.samples, self.classes):
            raise _bad_state(self.samples, self.classes)
        if update and not torch.compiler.is_compiling():
            values.check_not_recomputed()
        notice_processes(update and self.group is None)
        inputs = Inputs(logits, None, None, None, labels, mask, None, None, index, averages, counts)
        of_logits = self.average == "logits"
        options = Options(
            1.0,
            weight,
            1.0,
            LOG_FLOOR,
            "mean",
            True,
            self.momentum,
            of_logits,
            update,
            ignore_index=self.ignore_index,
        )
        return LossTerms(*dispatch(_LOSS, inputs, options, self.group, self.backend))

    def targets(self) -> Tensor:
        """Every sample's target, ``(samples, classes)``; uniform for one not yet seen."""
        stored = self.averages.softmax(-1) if self.average == "logits" else self.averages
        return torch.where(self.counts[:, None] > 0, stored, 1 / self.classes)

    def extra_repr(self) -> str:
        return f"{self.samples}, {self.classes}, momentum={self.momentum}, average={self.average!r}"

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Self:
        """Follow moves between devices but not casts: a bfloat16 average drifts by a tenth."""

        def keep_type(tensor: Tensor) -> Tensor:
            converted = fn(tensor)
            return converted if converted.dtype == tensor.dtype else tensor.to(converted.device)

        return super()._apply(keep_type, recurse)

    def _load_from_state_dict(self, state: dict[str, Any], prefix: str, *rest: Any) -> None:
        """Refuse a state that does not fit before any of it is copied."""
        version = int(state.get(prefix + "format", _FORMAT))
        if version > _FORMAT:
            raise ValueError(
                f"the ensemble's state has format {version}, and this release reads up to "
                f"{_FORMAT}; upgrade fuzzykernels"
            )
        of_logits = self.average == "logits"
        if bool(state.get(prefix + "of_logits", of_logits)) != of_logits:
            stored = "probabilities" if of_logits else "logits"
            raise ValueError(
                f"the state averages {stored} but this ensemble averages {self.average}; "
                f"build it with average={stored!r}"
            )
        for name, own in (("averages", self.averages), ("counts", self.counts)):
            shape = tuple(state.get(prefix + name, own).shape)
            if shape != own.shape:
                raise RuntimeError(
                    f"size mismatch: the state's {name} have shape {shape} but this ensemble has "
                    f"{self.samples} samples of {self.classes} classes"
                )
        super()._load_from_state_dict(state, prefix, *rest)
