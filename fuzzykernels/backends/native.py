"""The compiled backends. They link nothing from torch, so tensors cross as addresses."""

import importlib
import os
import warnings
from typing import Any

import torch
from torch import Tensor

from fuzzykernels.backends.interface import (
    SAVED_HEADER,
    Gradients,
    Kernels,
    Memory,
    Pair,
    Terms,
    Weight,
    Weights,
    extents,
)

_TYPE_CODES = {torch.float32: 0, torch.float16: 1, torch.bfloat16: 2}


def _load(name: str) -> tuple[Any, str | None]:
    try:
        return importlib.import_module(f"fuzzykernels.{name}"), None
    except ImportError as error:
        return None, f"its compiled module did not load ({error})"


# Loaded after torch, so that both use the one OpenMP runtime that torch brings.
cpu_module, CPU_PROBLEM = _load("_cpu")
if cpu_module is not None and os.environ.get("FUZZYKERNELS_CPU"):
    try:
        cpu_module.set_level(os.environ["FUZZYKERNELS_CPU"].lower())
    except ValueError as error:
        CPU_PROBLEM = f"FUZZYKERNELS_CPU: {error}"
        warnings.warn(f"the cpu backend is off. {CPU_PROBLEM}", stacklevel=1)


def _view(tensor: Tensor | None) -> tuple[int, int, tuple[int, ...]] | None:
    if tensor is None:
        return None
    return tensor.data_ptr(), _TYPE_CODES[tensor.dtype], tensor.stride()


def _address(tensor: Tensor | None) -> int:
    return 0 if tensor is None else tensor.data_ptr()


def _scalar(weight: Weight) -> tuple[int, float]:
    return (0, weight) if isinstance(weight, float) else (weight.data_ptr(), 0.0)


def _pair(pair: Pair) -> tuple[Any, ...]:
    anchor, positive, negative, labels, mask, from_logits = pair
    views = _view(anchor), _view(positive), _view(negative)
    return *extents(anchor), *views, _address(labels), _address(mask), from_logits


def _upstream(saved: Tensor, upstream: Terms, scale: int) -> tuple[Any, ...]:
    total, supervised, unsupervised = upstream
    return saved.data_ptr(), _address(total), _view(supervised), _view(unsupervised), scale


def _memory(memory: Memory) -> tuple[Any, ...]:
    averages, counts, samples, momentum, of_logits = memory
    addresses = averages.data_ptr(), counts.data_ptr(), samples.data_ptr()
    return *addresses, counts.shape[0], momentum, of_logits


class NativeKernels(Kernels):
    """Allocates for, and calls, a module that has the functions of python_api/bindings.h."""

    def __init__(self, module: Any) -> None:
        self.module = module
        self.widest_joint = module.widest_joint

    def _where(self, like: Tensor) -> Any:
        """Where a kernel runs: for the CPU, on how many threads."""
        return torch.get_num_threads()

    def pair_sums(
        self, pair: Pair, rows: Tensor | None, probabilities: Tensor | None
    ) -> tuple[Tensor, Tensor | None]:
        anchor = pair.anchor
        batch, heads, classes = extents(anchor)
        with_joint = pair.positive is not None and probabilities is None
        tally_parts, joint_parts = self.module.parts(batch, heads, classes, with_joint)
        tallies = anchor.new_empty((tally_parts, 4), dtype=torch.float64)
        joints = None
        if with_joint:
            joints = anchor.new_empty((joint_parts, heads, classes, classes), dtype=torch.float32)
        out = tallies.data_ptr(), _address(joints), _address(rows), _address(probabilities)
        self.module.pair_sums(self._where(anchor), _pair(pair), out)
        return tallies, joints

    def finish(
        self, tallies: Tensor, joints: Tensor | None, weights: Weights, average: bool, out: Terms
    ) -> Tensor:
        joint_parts, heads, classes, _ = (0, 0, 0, 0) if joints is None else joints.shape
        saved = tallies.new_empty(SAVED_HEADER + heads * classes * classes, dtype=torch.float32)
        total, supervised, unsupervised = out
        arguments = (
            *(tallies.data_ptr(), tallies.shape[0], _address(joints), joint_parts, heads, classes),
            *(_scalar(weights[0]), _scalar(weights[1]), _scalar(weights[2]), weights[3]),
            average,
            unsupervised is not None and unsupervised.dim() == 1,
            *(_address(total), _address(supervised), _address(unsupervised), saved.data_ptr()),
        )
        self.module.finish(self._where(tallies), arguments)
        return saved

    def pair_gradients(
        self,
        pair: Pair,
        saved: Tensor,
        upstream: Terms,
        scale: int,
        pulls: Tensor | None,
        out: Gradients,
    ) -> None:
        self.module.pair_gradients(
            self._where(saved),
            _pair(pair),
            _upstream(saved, upstream, scale),
            (_address(pulls), _view(out[0]), _view(out[1]), _view(out[2])),
        )

    def _temporal_sums(
        self,
        logits: Tensor,
        labels: Tensor,
        targets: Tensor | None,
        memory: tuple[Any, ...] | None,
        differences: Tensor | None,
        update: bool,
    ) -> Tensor:
        batch, classes = logits.shape
        parts, _ = self.module.parts(batch, 1, classes, False)
        tallies = logits.new_empty((parts, 4), dtype=torch.float64)
        inputs = batch, classes, _view(logits), labels.data_ptr(), _view(targets), False
        out = tallies.data_ptr(), _address(differences), update
        self.module.temporal_sums(self._where(logits), inputs, memory, out)
        return tallies

    def temporal_sums(self, logits: Tensor, labels: Tensor, targets: Tensor) -> Tensor:
        return self._temporal_sums(logits, labels, targets, None, None, False)

    def ensemble_sums(
        self, logits: Tensor, labels: Tensor, memory: Memory, differences: Tensor, update: bool
    ) -> Tensor:
        return self._temporal_sums(logits, labels, None, _memory(memory), differences, update)

    def ensemble_update(self, logits: Tensor, memory: Memory) -> None:
        inputs = *logits.shape, _view(logits), 0, None, False
        self.module.ensemble_update(self._where(logits), inputs, _memory(memory))

    def temporal_gradient(
        self,
        logits: Tensor,
        labels: Tensor,
        targets: Tensor,
        are_differences: bool,
        saved: Tensor,
        upstream: Terms,
        scale: int,
        out: Tensor,
    ) -> None:
        inputs = *logits.shape, _view(logits), labels.data_ptr(), _view(targets), are_differences
        self.module.temporal_gradient(
            self._where(logits), inputs, _upstream(saved, upstream, scale), _view(out)
        )

    def ema(
        self,
        first: Tensor | None,
        second: Tensor | None,
        momentum: float,
        step: int | Tensor,
        backward: bool,
        out: tuple[Tensor | None, Tensor | None],
    ) -> None:
        like = second if first is None else first
        assert like is not None
        steps = (0, step) if isinstance(step, int) else (step.data_ptr(), 0)
        views = _view(first), _view(second), _view(out[0]), _view(out[1])
        self.module.ema(self._where(like), (*like.shape, *views, momentum, *steps, backward))


def cpu_kernels() -> Kernels:
    """The C++ kernels, on the best instruction set that this processor has."""
    return NativeKernels(cpu_module)
