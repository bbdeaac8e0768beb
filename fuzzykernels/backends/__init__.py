"""The backends, and the choice among them. Only ``available_backends`` is public."""

import torch
from torch import Tensor
from torch.autograd import forward_ad

from fuzzykernels.backends import fallback, gpu, native
from fuzzykernels.backends.interface import Kernels

NAMES = ("cpu", "cuda", "triton", "reference")
_MAX_CLASSES = {"cpu": 65_536, "cuda": 4096, "triton": 4096}
_MAX_WITH_RADIUS = 128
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


def _why_not_fused(name: str, like: Tensor, classes: int, radius: int) -> str | None:
    if like.dtype == torch.float64:
        return "it computes in float32, and the input is float64"
    most, where = (_MAX_WITH_RADIUS, " with a radius") if radius else (_MAX_CLASSES[name], "")
    if classes > most:
        return f"it takes up to {most:,} classes{where}, and the input has {classes:,}"
    if is_transformed():
        return "torch.func transforms and forward-mode derivatives cannot see into its kernels"
    return None


def _why_refused(name: str, like: Tensor, classes: int, radius: int) -> str | None:
    if name == "reference":
        return None
    return why_unavailable(name, like.device) or _why_not_fused(name, like, classes, radius)


def check_name(backend: str) -> None:
    """Refuse a name that is no backend's."""
    if backend != "auto" and backend not in NAMES:
        raise ValueError(f"backend is {backend!r}; expected 'auto' or one of {NAMES}")


def choose_compiled(backend: str, loss: str, like: Tensor) -> str | None:
    """The compiled backend that ``choose`` would try first, from arguments not yet checked."""
    if is_transformed():
        return None
    if like.is_cuda:
        names = gpu.in_order(loss, like.numel()) if backend == "auto" else (backend,)
        problem = names[:1] != ("cuda",) or gpu.problem("cuda", "cuda", like.get_device())
        backend = as_asked(backend, "cuda")
    elif backend == "cuda":  # only in the emulator
        problem = gpu.problem("cuda", "cpu", None)
    else:
        is_chosen = backend in ("auto", "cpu") and like.is_cpu
        backend, problem = "cpu", not is_chosen or native.CPU_PROBLEM
    return None if problem else backend


def choose(backend: str, loss: str, like: Tensor, classes: int, radius: int = 0) -> str:
    """The backend that serves a loss on tensors like this one. A named one never falls back."""
    if backend == "auto":
        for name in gpu.in_order(loss, like.numel()) if like.is_cuda else ("cpu",):
            if _why_refused(name, like, classes, radius) is None:
                return name
        return "reference"
    check_name(backend)
    reason = _why_refused(backend, like, classes, radius)
    if reason is not None:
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


def widest_joint(name: str) -> int:
    """The most classes of a joint that a fused backend multiplies out itself."""
    return kernels(name).widest_joint


# A compiler calls it while it traces, and could not follow the import of Triton.
widest_joint._dynamo_marked_constant = True  # type: ignore[attr-defined]
