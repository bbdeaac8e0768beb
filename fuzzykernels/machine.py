"""Which device a command runs on, and how results describe it."""

import contextlib
import platform
from typing import Any

import torch

from fuzzykernels.backends import native
from fuzzykernels.errors import UserError


def devices() -> list[str]:
    """The CPU, then every NVIDIA GPU."""
    return ["cpu", *(f"cuda:{index}" for index in range(torch.cuda.device_count()))]


def choose_device(name: str) -> torch.device:
    """The device that ``--device`` names, if this machine has it. "auto" prefers a GPU."""
    present = devices()
    aliases = {"auto": present[1] if len(present) > 1 else "cpu", "cuda": "cuda:0"}
    if (full := aliases.get(name, name)) not in present:
        raise UserError(f"--device is {name!r}, but here there is only {', '.join(present)}")
    return torch.device(full)


def made_current(device: torch.device) -> contextlib.AbstractContextManager[Any]:
    """Within this, new streams and graphs belong to ``device``."""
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
