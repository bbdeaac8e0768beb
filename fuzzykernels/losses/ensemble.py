"""Temporal ensembling with its state: a moving average of each sample's predictions."""

import contextlib
import math
from collections.abc import Callable, Iterator
from typing import Any, Self

import torch
from torch import Tensor

from fuzzykernels import backends
from fuzzykernels.backends import distributed, reference
from fuzzykernels.backends.distributed import Group, GroupChoice, GroupModule
from fuzzykernels.backends.interface import IGNORE_INDEX, Backward, Call, Forward, Losses, Weight
from fuzzykernels.backends.pool import contiguous_like
from fuzzykernels.backends.reading import is_free_to_read
from fuzzykernels.losses import ema, temporal_ensembling
from fuzzykernels.losses.dispatch import Loss, checks, dispatch
from fuzzykernels.losses.dispatch.arguments import (
    IGNORE,
    LABELS,
    MASK,
    MOMENTUM,
    Argument,
    per_row,
    view,
)
from fuzzykernels.losses.dispatch.declaration import Results
from fuzzykernels.losses.terms import LossTerms

_FORMAT = 1
_STATE = ("averages", "counts", "format", "of_logits")


def _bad_state(samples: int, classes: int) -> ValueError:
    return ValueError(
        f"the ensemble's state must be contiguous float32 averages, ({samples}, {classes}), "
        "and int64 counts on one device; restore it with load_state_dict"
    )


def _check_index(name: str, given: Any, call: Call, first: str) -> Tensor:
    return per_row(name, given, checks.INTEGERS, call, first).to(torch.int64)


def _check_state(name: str, averages: Tensor, call: Call, first: str) -> Tensor:
    """Kernels write to it, and anyone can assign to it."""
    logits, counts, (samples, classes) = call.anchor, call.counts, averages.shape
    if logits.shape[1] != classes:
        raise ValueError(f"logits has {logits.shape[1]} classes but the ensemble has {classes}")
    checks.tensor(first, logits, checks.FLOATS, averages, "the ensemble")
    if not (
        (averages.dtype, counts.dtype) == (torch.float32, torch.int64)
        and counts.shape == (samples,)
        and averages.is_contiguous()
        and counts.is_contiguous()
        and counts.device == averages.device
    ):
        raise _bad_state(samples, classes)
    return averages


def _refuse_recomputation() -> None:
    if torch._C._current_graph_task_id() != -1:
        raise RuntimeError(
            "TemporalEnsemble was called during backward(), as torch.utils.checkpoint does, and "
            "would read targets that it has already updated; move it outside the checkpoint"
        )


@torch.library.custom_op("fuzzykernels::opaque_copy", mutates_args=())
def _opaque_copy(tensor: Tensor, update: bool) -> Tensor:
    """Keeps a compiled backward pass from reading its targets again from the updated state."""
    if update:
        _refuse_recomputation()
    return tensor.clone()


_opaque_copy.register_fake(lambda tensor, update: torch.empty_like(tensor))


def _targets(call: Call) -> Tensor:
    """The batch's stored targets. A new sample's target is its own prediction."""
    logits, index, size = call.anchor, call.index, len(call.counts)
    if is_free_to_read(index):
        for position in map(int, reference.only(call.mask, index).aminmax()):
            if not 0 <= position < size:
                raise ValueError(
                    f"index holds {position} but the ensemble has {size} samples; "
                    f"use 0 to {size - 1}"
                )
    samples = index.clamp(0, size - 1)
    stored = call.averages[samples].to(reference.loss_type(logits))
    stored = stored.softmax(-1) if call.of_logits else stored
    own = logits.detach().softmax(-1, stored.dtype)
    targets = torch.where(call.counts[samples, None] > 0, stored, own)
    targets = targets.masked_fill((samples != index)[:, None], math.nan)
    return _opaque_copy(targets, call.update) if torch.compiler.is_compiling() else targets


def _updating_rows(call: Call) -> Tensor:
    """The sample that each row updates: −1 if it is masked, or has a bad label unchecked."""
    index = call.index.masked_fill(call.labels >= call.anchor.shape[1], -1)
    return index if call.mask is None else index.masked_fill(~call.mask, -1)


@torch.no_grad()
def _update_equation(call: Call) -> None:
    """z̃ += (1 − α) / (1 − α^t) · (z − z̃), from each sample's last row if that is finite."""
    averages, counts, logits = call.averages, call.counts, reference.widened(call.anchor)
    inside = (call.index >= 0) & (call.index < len(counts))
    samples = call.index.clamp(0, len(counts) - 1)
    rate = (1 - call.momentum) / ema.bias(call.momentum, counts[samples] + 1, logits.dtype)
    old = averages[samples]
    new = (old + rate[:, None] * ((logits if call.of_logits else logits.softmax(-1)) - old)).float()
    # Duplicates all write the last one's values, so the order of writes does not matter.
    row = torch.arange(len(samples), device=samples.device).masked_fill(~inside, -1)
    last = torch.full_like(counts, -1).scatter_reduce(0, samples, row, "amax")[samples]
    accepted = (last >= 0) & new.isfinite().all(-1)[last]
    averages[samples] = torch.where(accepted[:, None], new[last], old)
    counts[samples] = counts[samples] + accepted


def _is_wide(call: Call, backend: str) -> bool:
    """Whether torch reads and updates the targets, around the kernels of given ones."""
    return call.anchor.shape[1] > backends.abilities(backend)[2]


def _update(call: Call, samples: Tensor, backend: str, group: Group) -> None:
    """Move the averages toward the predictions of every process."""
    logits = call.anchor.detach()
    if group is not None:
        logits, samples = distributed.gather_rows(logits, samples, call.counts.sum(), group)
    call = call.replace(anchor=logits, index=samples, labels=None, mask=samples >= 0)
    if backend == "reference" or _is_wide(call, backend):
        return _update_equation(call)
    backends.kernels(backend).ensemble_update(call)
    torch._C._increment_version((call.averages, call.counts))


# An operator that changes its inputs cannot be differentiated, so the update is its own.
@torch.library.custom_op("fuzzykernels::ensemble_update", mutates_args=("averages", "counts"))
def _update_operator(
    logits: Tensor,
    averages: Tensor,
    counts: Tensor,
    samples: Tensor,
    momentum: float,
    of_logits: bool,
    backend: str,
    group: str | None,
) -> None:
    _refuse_recomputation()
    call = _LOSS.call(logits).replace(averages=averages, counts=counts)
    call.momentum, call.of_logits = momentum, of_logits
    _update(call, samples.contiguous(), backend, distributed.named(group))


def _equation(call: Call, group: Group) -> Losses:
    terms = temporal_ensembling.equation(call.replace(targets=_targets(call)), group)
    try:
        if call.update:
            _update(call, _updating_rows(call), "reference", group)
    except RuntimeError as error:
        if not backends.is_transformed():
            raise
        raise RuntimeError(
            "TemporalEnsemble cannot update its state inside a torch.func transform. Call it there "
            "in eval(), and once more outside in train() to update it"
        ) from error
    return terms


class _Step(Loss):
    """Its intermediate is each prediction minus its target, or if it is wide the targets."""

    is_average = False

    def trains(self, call: Call, with_gradients: bool) -> bool:
        return call.update

    def at_once(self, call: Call, backend: str) -> Forward | None:
        forward = super().at_once(call, backend)
        if forward and call.update:
            torch._C._increment_version((call.averages, call.counts))
        return forward

    def empty_intermediate(self, call: Call, backend: str) -> Tensor:
        return contiguous_like(call.anchor, torch.float32)

    def sums(self, call: Call, backend: str, *out: Any) -> tuple[Tensor, Tensor | None]:
        if _is_wide(call, backend):
            call, out = self._with_targets(call, out[1].copy_(_targets(call))), (None, None)
        return super().sums(call, backend, *out)

    def in_steps(self, call: Call, backend: str, group: Group) -> Results:
        results = super().in_steps(call, backend, group)
        if call.update:
            _update(call, _updating_rows(call), backend, group)
        return results

    def traced(self, call: Call, backend: str, group: Group) -> Losses:
        terms = super().traced(call.replace(update=False), backend, group)
        if call.update:
            state = call.averages, call.counts, _updating_rows(call), call.momentum, call.of_logits
            _update_operator(call.anchor.detach(), *state, backend, distributed.name_of(group))
        return terms

    def backward(self, call: Call, backend: str, given: Backward) -> None:
        if _is_wide(call, backend):
            call = self._with_targets(call, given.intermediate)
            given = given._replace(intermediate=None)
        super().backward(call, backend, given)

    @staticmethod
    def _with_targets(call: Call, targets: Tensor | None) -> Call:
        return call.replace(kind="temporal", targets=targets, averages=None, of_logits=False)


_ARGUMENTS = (
    *(view("logits"), LABELS, MASK, Argument("index", "state", _check_index)),
    *(Argument("averages", "state", _check_state), Argument("counts", "state")),
    *(temporal_ensembling.WEIGHT, MOMENTUM, IGNORE),
    *(Argument("of_logits", "bool"), Argument("update", "bool")),
)
_LOSS = _Step(
    "TemporalEnsemble", "ensemble", _ARGUMENTS, _equation, has_total=True, has_heads=False
)


class TemporalEnsemble(GroupModule):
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
        group: "world" or a process group, whose rows form one batch, and in which every process
            keeps all targets; or "local".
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
        group: GroupChoice = None,
        backend: str = "auto",
        *,
        ignore_index: int = IGNORE_INDEX,
    ) -> None:
        super().__init__()
        if average not in ("probabilities", "logits"):
            raise ValueError(f"average is {average!r}; expected 'probabilities' or 'logits'")
        backends.check_name(backend)
        distributed.check_group(group)
        self.samples = checks.count("samples", samples, 1)
        self.classes = checks.count("classes", classes, 2)
        self.momentum = checks.momentum(momentum)
        self.average = average
        self.group = group
        self.backend = backend
        self.ignore_index = ignore_index
        # No buffers, since DDP overwrites every process's buffers with the first one's.
        self.averages = torch.zeros(samples, classes, dtype=torch.float32)
        self.counts = torch.zeros(samples, dtype=torch.int64)
        # Tensors, since formats such as safetensors drop a state dict's metadata.
        self.format = torch.tensor(_FORMAT)
        self.of_logits = torch.tensor(average == "logits")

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
        averages, update = self.averages, self.training
        if averages.shape != (self.samples, self.classes):
            raise _bad_state(self.samples, self.classes)
        if update and not torch.compiler.is_compiling():
            _refuse_recomputation()
        options = self.momentum, self.ignore_index, self.average == "logits", update
        arguments = logits, labels, mask, index, averages, self.counts, weight, *options
        return LossTerms(*dispatch(_LOSS, arguments, self.group, self.backend))

    def targets(self) -> Tensor:
        """Every sample's target, ``(samples, classes)``; uniform for one not yet seen."""
        stored = self.averages.softmax(-1) if self.average == "logits" else self.averages
        return torch.where(self.counts[:, None] > 0, stored, 1 / self.classes)

    def extra_repr(self) -> str:
        return f"{self.samples}, {self.classes}, momentum={self.momentum}, average={self.average!r}"

    def __getattr__(self, name: str) -> Any:
        # What DDP first asks of a module. Its own refusal of one with no parameters names no cure.
        if name == "_ddp_params_and_buffers_to_ignore":
            raise RuntimeError(
                "TemporalEnsemble has no parameters, so keep it out of DistributedDataParallel and "
                'accelerator.prepare. Move it with .to(device), and give it group="world"'
            )
        return super().__getattr__(name)

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        for name in _STATE:
            tensor: Any = self._buffers.pop(name) if name in self._buffers else getattr(self, name)
            # Processes that were spawned with a module would all write to one memory.
            setattr(self, name, tensor.clone() if tensor.is_cpu and tensor.is_shared() else tensor)

    @contextlib.contextmanager
    def _as_buffers(self) -> Iterator[None]:
        """Lets torch move, save and load the state."""
        self._buffers.update({name: vars(self).pop(name) for name in _STATE})
        try:
            yield
        finally:
            vars(self).update({name: self._buffers.pop(name) for name in _STATE})

    def _save_to_state_dict(self, *arguments: Any) -> None:
        with self._as_buffers():
            super()._save_to_state_dict(*arguments)

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Self:
        """Follow moves between devices but not casts: a bfloat16 average drifts by a tenth."""

        def keep_type(tensor: Tensor) -> Tensor:
            converted = fn(tensor)
            return converted if converted.dtype == tensor.dtype else tensor.to(converted.device)

        with self._as_buffers():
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
        with self._as_buffers():
            super()._load_from_state_dict(state, prefix, *rest)
