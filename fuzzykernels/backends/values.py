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
            f"use 0 to {classes - 1}, or a negative label for an unlabelled row"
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


def check_probabilities(
    name: str,
    tensor: Tensor,
    mask: Tensor | None,
    advice: str = "from_logits=False expects probabilities; pass from_logits=True for logits",
) -> None:
    """Refuse negative values in counted rows: they are logits passed as probabilities."""
    # The minimum is the quick test; a NaN hides it, and masked rows may hold anything.
    if _readable(tensor) and not tensor.detach().min() >= 0:
        counted = tensor if mask is None else tensor[mask]
        if (counted < 0).any():
            raise ValueError(f"{name} has negative values but {advice}")


def check_scores(kind: Kind, inputs: Inputs, options: Options) -> None:
    """Refuse logits that were passed as probabilities. Targets only get a warning."""
    if not options.from_logits:
        signature = SIGNATURES[kind]
        for field, name in zip(signature.required, signature.names, strict=True):
            if field in ("anchor", "positive", "negative"):
                # Beside a negative, the mask leaves the joint's views whole.
                is_whole = kind is Kind.OVERCLUSTERING and field != "negative"
                check_probabilities(name, getattr(inputs, field), None if is_whole else inputs.mask)
    targets = inputs.targets
    if (
        targets is not None
        and _readable(targets)
        and not targets.min() >= 0
        and (targets < 0).any()
    ):
        warnings.warn(
            "targets has negative values but is expected to hold probabilities; "
            "apply softmax to logits first",
            stacklevel=4,
        )


def check_not_recomputed() -> None:
    """Refuse to update an ensemble during a backward pass, where checkpointing repeats a call."""
    if torch._C._current_graph_task_id() != -1:
        raise RuntimeError(
            "TemporalEnsemble was called during backward(), as torch.utils.checkpoint does, and "
            "would read targets that it has already updated; move it outside the checkpoint"
        )
