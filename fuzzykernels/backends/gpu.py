"""Whether the two GPU backends run on a device, and which of them ``auto`` tries first."""

import functools
import importlib
import json
import os
from pathlib import Path
from typing import Any

import torch

from fuzzykernels.backends import native

_OLDEST_FOR_TRITON = (8, 0)

# For each loss, pairs of the most elements an input has and the faster backend up to there.
# `make gpu-check` measures a new table.
PREFERENCES = json.loads(Path(__file__).with_name("preferences.json").read_text("utf-8"))


def in_order(loss: str, elements: int) -> tuple[str, str]:
    """The GPU backends, the faster first. Past a loss's last entry, that entry still holds."""
    first = PREFERENCES["default"]
    for most_elements, backend in PREFERENCES["losses"].get(loss, ()):
        first = backend
        if elements <= most_elements:
            break
    return ("cuda", "triton") if first == "cuda" else ("triton", "cuda")


@functools.cache
def triton_kernels() -> Any:
    """Imported on first use, since Triton takes a while to load and many never need it."""
    return importlib.import_module("fuzzykernels.backends.triton")


@functools.cache
def _triton_import_problem() -> str | None:
    try:
        triton_kernels()
    except ImportError as error:
        return f"Triton did not load ({error})"
    return None


def _module_problem(index: int) -> str | None:
    # The module would switch to the device and back, and CUDA makes a context on each that it is
    # switched to: 0.5 GB on GPU 0 for every process of a job. torch switches back without one.
    try:
        with torch.cuda.device(index):
            return native.cuda_module.problem(index) or None
    except RuntimeError as error:  # such as a GPU that another process holds exclusively
        return str(error).partition("\n")[0]


@functools.cache
def _device_problem(name: str, index: int) -> str | None:
    if torch.version.hip is not None:
        return "it needs an NVIDIA GPU, and this torch is built for ROCm"
    if index >= torch.cuda.device_count():
        return f"torch finds no GPU cuda:{index}"
    if name == "cuda":
        return _module_problem(index)
    if torch.cuda.get_device_capability(index) < _OLDEST_FOR_TRITON:
        return "Triton needs a GPU of compute capability 8.0 or later"
    return _triton_import_problem()


def problem(name: str, device_type: str, index: int | None) -> str | None:
    """Why "cuda" or "triton" cannot run on a device, or None if it can."""
    if name == "cuda" and native.CUDA_PROBLEM is not None:
        return native.CUDA_PROBLEM
    if device_type == "cuda":
        if index is None:
            index = torch.cuda.current_device() if torch.cuda.is_initialized() else 0
        return _device_problem(name, index)
    if device_type == "cpu":
        if name == "cuda" and native.cuda_module.is_emulated:
            return None
        if name == "triton" and "TRITON_INTERPRET" in os.environ:
            reason = _triton_import_problem()
            if reason is not None or triton_kernels().is_interpreted:
                return reason
    unless = " (or CPU ones, with TRITON_INTERPRET=1)" if name == "triton" else ""
    return f"it needs CUDA tensors{unless}, and these are on {device_type}"


# What torch.compiler.assume_constant_result does, without its two seconds of imports.
problem._dynamo_marked_constant = True  # type: ignore[attr-defined]
