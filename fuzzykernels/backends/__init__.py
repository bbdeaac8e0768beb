"""The backends, and the choice among them. Only ``available_backends`` is public."""

import torch
from torch.autograd import forward_ad

from fuzzykernels.backends import fallback, gpu, native
from fuzzykernels.backends.interface import Call, Kernels

NAMES = ("cpu", "cuda", "triton", "reference")
# Kernels number the classes in float32.
_MOST_CLASSES, _MOST_WITH_RADIUS = 2**24, 128
_OR_NEXT = " or next"


def why_unavailable(name: str, device: torch.device) -> str | None:
    """Why a backend cannot run on a device, or None if it can."""
    if name == "reference":
        return None
    if name == "cpu":
        if device.type != "cpu":
            return f"it needs CPU tensors, and these are on {device}"
        return native.CPU_PROBLEM
    return gpu.problem(name, device.type, device.index)


def available_backends(device: str | torch.device = "cpu") -> list[str]:
    """The backends that run on ``device``, best first.

    >>> available_backends()[-1]
    'reference'
    """
    device = torch.device(device)
    return [name for name in NAMES if why_unavailable(name, device) is None]


def is_transformed() -> bool:
    """Whether a ``torch.func`` transform or a forward-mode derivative is under way."""
    return torch._C._are_functorch_transforms_active() or forward_ad._current_level >= 0


def _why_refused(name: str, call: Call) -> str | None:
    like = call.anchor
    if reason := why_unavailable(name, like.device):
        return reason
    if like.dtype is torch.float64:
        return "it computes in float32, and the input is float64"
    if is_transformed():
        return "torch.func transforms and forward-mode derivatives cannot see into its kernels"
    kinds, _, widest_row = abilities(name)
    if call.kind not in kinds:
        return "it has no kernels for this loss"
    most = widest_row if call.has_joint or call.is_upsampled else _MOST_CLASSES
    most = _MOST_WITH_RADIUS if call.radius else most
    if call.kind != "ema" and (classes := like.shape[call.class_dim]) > most:
        where = " with a radius" if call.radius else ""
        return f"it takes up to {most:,} classes{where}, and the input has {classes:,}"
    return None


def check_name(backend: str) -> None:
    """Refuse a name that is no backend's."""
    if backend != "auto" and backend not in NAMES:
        raise ValueError(f"backend is {backend!r}; expected 'auto' or one of {NAMES}")


def choose(backend: str, call: Call) -> str:
    """The backend that serves a call. A named one never falls back."""
    if backend == "auto":
        like = call.anchor
        for name in gpu.in_order(call.name, like.numel()) if like.is_cuda else ("cpu",):
            if _why_refused(name, call) is None:
                return name
        return "reference"
    check_name(backend)
    if backend != "reference" and (reason := _why_refused(backend, call)):
        raise RuntimeError(
            f"backend {backend!r} cannot serve this call: {reason}; "
            'pass backend="auto" or backend="reference"'
        )
    return backend


def as_asked(backend: str, chosen: str) -> str:
    """The chosen backend's name for ``kernels``. Under ``auto``, another may stand in for it."""
    return chosen + _OR_NEXT if backend == "auto" and chosen in gpu.NAMES else chosen


def kernels(name: str) -> Kernels:
    """The kernels of a fused backend that ``choose`` or ``as_asked`` returned."""
    if name == "cpu":
        return native.cpu_module
    return gpu.kernels(name) if name in gpu.NAMES else fallback.kernels(name.removesuffix(_OR_NEXT))


def abilities(name: str) -> tuple[tuple[str, ...], int, int]:
    """A fused backend's ``kinds``, ``widest_joint`` and ``widest_row``."""
    own = kernels(name)
    return own.kinds, own.widest_joint, own.widest_row


# A compiler calls it while it traces, and could not follow the import of Triton.
abilities._dynamo_marked_constant = True  # type: ignore[attr-defined]
