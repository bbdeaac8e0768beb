"""What this machine has, found without importing torch."""

import os
import shutil
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path


def cores() -> int:
    return len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1


def cuda_program(name: str) -> str | None:
    """A program of the CUDA toolkit, which is not always on the path."""
    home = Path(os.environ.get("CUDA_HOME", "/usr/local/cuda"))
    return shutil.which(name) or shutil.which(name, path=home / "bin")


def gpu_count() -> int:
    """The GPUs that the driver lists and CUDA may use."""
    if (program := shutil.which("nvidia-smi")) is None:
        return 0
    listed = subprocess.run([program, "-L"], capture_output=True, text=True, check=False).stdout
    count = sum(line.startswith("GPU ") for line in listed.splitlines())
    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    return count if visible is None else min(count, len(visible.replace(",", " ").split()))


def has_bytecode(package: str) -> bool:
    """Installers such as uv compile none, and a read-only environment never gets any."""
    spec = find_spec(package)
    return spec is not None and spec.cached is not None and Path(spec.cached).exists()
