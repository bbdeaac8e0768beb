"""Which device a command runs on, and how results describe it."""

import contextlib
import os
import platform
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import torch

from fuzzykernels.backends import native
from fuzzykernels.errors import UserError


class Place(NamedTuple):
    """Where this process stands among those of a job."""

    rank: int = 0
    local_rank: int = 0  # on its own machine
    processes: int = 1


def place() -> Place:
    """This process's place, from the variables that torchrun sets."""
    rank, processes = (os.environ.get(name, "") for name in ("RANK", "WORLD_SIZE"))
    local_rank = os.environ.get("LOCAL_RANK", "0")
    if not all(number.isdecimal() for number in (rank, local_rank, processes)):
        return Place()
    return Place(int(rank), int(local_rank), int(processes))


def devices() -> list[str]:
    """The CPU, then every NVIDIA GPU."""
    return ["cpu", *(f"cuda:{index}" for index in range(torch.cuda.device_count()))]


def choose_device(name: str, local_rank: int = 0) -> torch.device:
    """The device that ``--device`` names, if this machine has it. "auto" prefers a GPU."""
    if local_rank and name.startswith("cuda:"):
        raise UserError(
            f"--device is {name!r}, but each process needs a GPU of its own; give --device "
            "cuda, and choose the GPUs with CUDA_VISIBLE_DEVICES"
        )
    present = devices()
    own = f"cuda:{local_rank}"
    full = {"auto": own if len(present) > 1 else "cpu", "cuda": own}.get(name, name)
    if full == own and 0 < len(present) - 1 <= local_rank:
        raise UserError(
            f"each process needs a GPU of its own, and this machine has {len(present) - 1}; "
            "lower torchrun's --nproc-per-node, or give --device cpu"
        )
    if full not in present:
        raise UserError(f"--device is {name!r}, but here there is only {', '.join(present)}")
    return torch.device(full)


def has_fast_bfloat16(device: torch.device) -> bool:
    """Whether it computes in bfloat16, and does not emulate it."""
    if device.type == "cuda":
        return torch.cuda.get_device_capability(device) >= (8, 0)
    return torch.cpu._is_avx512_bf16_supported()


def memory(device: torch.device) -> int:
    """The most bytes that this process could hold on ``device``."""
    if device.type == "cuda":
        return torch.cuda.get_device_properties(device).total_memory
    limits = [os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")]
    with contextlib.suppress(OSError, ValueError):  # a container's limit, if there is one
        limits.append(int(Path("/sys/fs/cgroup/memory.max").read_text()))
    return min(limits)


def made_current(device: torch.device) -> contextlib.AbstractContextManager[Any]:
    """A context in which new streams and graphs belong to ``device``."""
    return torch.cuda.device(device) if device.type == "cuda" else contextlib.nullcontext()


def wait_for(device: torch.device) -> None:
    """Return once the work queued on ``device`` is done."""
    if device.type == "cuda":
        torch.cuda.synchronize(device)


def describe(device: torch.device) -> dict[str, Any]:
    """The facts that a timing on ``device`` depends on."""
    facts: dict[str, Any] = {"device": str(device)}
    if device.type == "cuda":
        facts["model"] = torch.cuda.get_device_name(device)
    else:
        facts["architecture"] = platform.machine()
        if native.CPU_PROBLEM is None:
            facts["instruction set"] = native.cpu_module.level()
        facts["threads"] = torch.get_num_threads()
    return facts | {"torch": str(torch.__version__), "Python": platform.python_version()}


@contextmanager
def ieee_float32(device: torch.device) -> Iterator[None]:
    """A context in which float32 convolutions keep all 24 bits, and not TF32's 11.

    torch has an older flag beside ``fp32_precision``, and reading it raises while the two disagree.
    ``cudnn.flags`` in a caller's module reads it, so both are set, and both are put back.
    """
    if device.type != "cuda":
        yield
        return
    cudnn: Any = torch.backends.cudnn
    before = {operation: operation.fp32_precision for operation in (cudnn.conv, cudnn.rnn)}
    for operation in before:
        operation.fp32_precision = "ieee"
    try:
        allowed_tf32 = cudnn.allow_tf32
    except RuntimeError:  # It disagrees with "ieee".
        allowed_tf32 = True
    cudnn.allow_tf32 = False  # which also resets both operations
    for operation in before:
        operation.fp32_precision = "ieee"
    try:
        yield
    finally:
        cudnn.allow_tf32 = allowed_tf32
        for operation, precision in before.items():
            # Left alone where it can be, a value that was inherited goes on being inherited.
            if operation.fp32_precision != precision:
                operation.fp32_precision = precision


def is_exhausted(error: Exception) -> bool:
    """Whether an allocator raised the error. The CPU's has no type of its own."""
    is_typed = isinstance(error, MemoryError | torch.OutOfMemoryError)
    return is_typed or "can't allocate memory" in str(error)
