"""Checks that read a tensor's values. They run on the CPU alone, where reading costs no sync."""

import warnings

import torch
from torch import Tensor

from fuzzykernels.backends.kinds import SIGNATURES, Inputs, Kind, Options


def _readable(tensor: Tensor) -> bool:
    return (
        tensor.is_cpu
        and tensor.numel() > 0
        and not torch.compiler.is_compiling()
        and not torch._C._are_functorch_transforms_active()
        and not isinstance(tensor, torch._subclasses.FakeTensor)
    )


def check_labels(labels: Tensor, classes: int) -> None:
    """Refuse a label past the last class."""
    if _readable(labels) and (label := int(labels.max())) >= classes:
        raise ValueError(
            f"labels holds {label} but there are {classes} classes; "
            f"use 0 to {classes - 1}, and for an unlabelled row a negative label or ignore_index"
        )


def check_index(index: Tensor, samples: int) -> None:
    """Refuse a position outside the data set."""
    if _readable(index):
        for position in map(int, index.aminmax()):
            if not 0 <= position < samples:
                raise ValueError(
                    f"index holds {position} but the ensemble has {samples} samples; "
                    f"use 0 to {samples - 1}"
                )


def check_steps(step: Tensor) -> None:
    """Refuse a count of updates below 1."""
    if _readable(step) and (lowest := int(step.min())) < 1:
        raise ValueError(f"step holds {lowest}; steps count from 1")


def _has_negative(tensor: Tensor | None, mask: Tensor | None, planes: bool = False) -> bool:
    # The minimum is the quick test; a NaN hides it, and masked rows may hold anything.
    if tensor is None or not _readable(tensor) or tensor.detach().min() >= 0:
        return False
    is_negative = tensor.movedim(1, -1) < 0 if planes else tensor < 0
    return bool((is_negative if mask is None else is_negative[mask]).any())


def check_probabilities(name: str, tensor: Tensor, advice: str) -> None:
    """Refuse negative values: they are logits passed as probabilities."""
    if _has_negative(tensor, None):
        raise ValueError(f"{name} has negative values but {advice}")


def check_scores(kind: Kind, inputs: Inputs, options: Options) -> None:
    """Refuse negative probabilities and weights. A temporal loss's targets only get a warning."""
    mask, planes = inputs.mask, options.planes
    if not options.from_logits:
        signature = SIGNATURES[kind]
        for field, name in zip(signature.required, signature.names, strict=True):
            # Beside a negative, the mask leaves the joint's views whole.
            rows = None if kind is Kind.OVERCLUSTERING and field != "negative" else mask
            if field != "labels" and _has_negative(getattr(inputs, field), rows, planes):
                raise ValueError(
                    f"{name} has negative values but from_logits=False expects probabilities; "
                    "pass from_logits=True for logits"
                )
    for name, rows in (("sample_weight", mask), ("class_weight", None)):
        if _has_negative(getattr(inputs, name), rows):
            raise ValueError(f"{name} has negative values; expected weights of at least 0")
    if _has_negative(inputs.targets, mask, planes):
        if kind is Kind.SOFT_CROSS_ENTROPY:
            raise ValueError(
                "targets has negative values; expected vote counts or probabilities, with a row "
                "of zeros for an unlabelled one. For a teacher's logits, call consistency_loss"
            )
        warnings.warn(
            "targets has negative values but is expected to hold probabilities; "
            "apply softmax to logits first",
            stacklevel=5,
        )


def check_not_recomputed() -> None:
    """Refuse to update an ensemble during a backward pass, where checkpointing repeats a call."""
    if torch._C._current_graph_task_id() != -1:
        raise RuntimeError(
            "TemporalEnsemble was called during backward(), as torch.utils.checkpoint does, and "
            "would read targets that it has already updated; move it outside the checkpoint"
        )
