"""Whether the two GPU backends run on a device, and which of them ``auto`` tries first."""

import functools
import importlib
import json
import os
import warnings
from pathlib import Path
from typing import Any

import torch
from torch.torch_version import TorchVersion

from fuzzykernels.backends import native

NAMES = ("cuda", "triton")
_OLDEST_TRITON, _LEAST_CAPABILITY = "3.6", (8, 0)

# For each loss, pairs of the most elements an input has and the faster backend up to there.
# It is calculated until `measured_on` names a GPU, and `make gpu-check` measures a new one.
PREFERENCES = json.loads(Path(__file__).with_name("preferences.json").read_text("utf-8"))

# Why `auto` passes over a backend for the rest of this process.
FAILURES: dict[str, str] = {}


def pass_over(name: str, error: Exception) -> None:
    """Take a backend whose kernel failed out of ``in_order``."""
    FAILURES[name] = str(error)
    warnings.warn(f'backend="auto" no longer uses {name!r}. {error}', RuntimeWarning, stacklevel=2)


def in_order(loss: str, elements: int) -> tuple[str, ...]:
    """The GPU backends, the faster first. Past a loss's last entry, that entry still holds."""
    first = PREFERENCES["default"]
    for most_elements, backend in PREFERENCES["losses"].get(loss, ()):
        first = backend
        if elements <= most_elements:
            break
    names = NAMES if first == NAMES[0] else NAMES[::-1]
    return tuple([name for name in names if name not in FAILURES]) if FAILURES else names


@functools.cache
def triton_kernels() -> Any:
    """Imported on first use, since Triton takes a while to load and many never need it."""
    return importlib.import_module("fuzzykernels.backends.triton")


def kernels(name: str) -> Any:
    """The ``Kernels`` of "cuda" or "triton"."""
    return native.cuda_module if name == "cuda" else triton_kernels()


@functools.cache
def _triton_import_problem() -> str | None:
    try:
        version = importlib.import_module("triton").__version__
        if TorchVersion(version) < _OLDEST_TRITON:
            return f"it needs Triton {_OLDEST_TRITON} or later, and this is {version}"
        triton_kernels()
    except Exception as error:  # another release of Triton can raise anything
        return f"Triton did not load ({type(error).__name__}: {error})"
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
    if torch.cuda.get_device_capability(index) < _LEAST_CAPABILITY:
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
