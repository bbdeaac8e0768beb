"""The backends, and the choice among them. Only ``available_backends`` is public."""

import functools

import torch
from torch import Tensor
from torch.autograd import forward_ad

from fuzzykernels.backends import native
from fuzzykernels.backends.interface import Kernels

NAMES = ("cpu", "cuda", "triton", "reference")
_MAX_CLASSES = {"cpu": 65_536}


def why_unavailable(name: str, device: torch.device) -> str | None:
    """Why a backend cannot run on a device, or None if it can."""
    if name == "reference":
        return None
    if name == "cpu":
        if device.type != "cpu":
            return f"it needs CPU tensors, and these are on {device}"
        return native.CPU_PROBLEM
    return "this release has no such kernels"


def available_backends(device: str | torch.device = "cpu") -> list[str]:
    """The backends that run on ``device``, best first.

    >>> available_backends()[-1]
    'reference'
    """
    device = torch.device(device)
    return [name for name in NAMES if why_unavailable(name, device) is None]


def _why_not_fused(name: str, like: Tensor, classes: int) -> str | None:
    if like.dtype == torch.float64:
        return "it computes in float32, and the input is float64"
    if classes > _MAX_CLASSES[name]:
        return f"it takes up to {_MAX_CLASSES[name]:,} classes, and the input has {classes:,}"
    if torch._C._are_functorch_transforms_active() or forward_ad._current_level >= 0:
        return "torch.func transforms and forward-mode derivatives cannot see into its kernels"
    return None


def _why_refused(name: str, like: Tensor, classes: int) -> str | None:
    if name == "reference":
        return None
    return why_unavailable(name, like.device) or _why_not_fused(name, like, classes)


def check_name(backend: str) -> None:
    """Refuse a name that is no backend's."""
    if backend != "auto" and backend not in NAMES:
        raise ValueError(f"backend is {backend!r}; expected 'auto' or one of {NAMES}")


def choose(backend: str, like: Tensor, classes: int) -> str:
    """The backend that serves a call on tensors like this one. A named one never falls back."""
    if (
        like.is_cpu
        and backend in ("auto", "cpu")
        and native.CPU_PROBLEM is None
        and _why_not_fused("cpu", like, classes) is None
    ):
        return "cpu"  # the common case first: the loop below costs a tenth of a small kernel
    if backend == "auto":
        for name in NAMES:
            if _why_refused(name, like, classes) is None:
                return name
    check_name(backend)
    reason = _why_refused(backend, like, classes)
    if reason is not None:
        raise RuntimeError(
            f"backend {backend!r} cannot serve this call: {reason}; "
            'pass backend="auto" or backend="reference"'
        )
    return backend


@functools.cache
def kernels(name: str) -> Kernels:
    """The kernels of a fused backend that ``choose`` returned."""
    return native.cpu_module
