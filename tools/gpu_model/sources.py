"""Which kernels a stored prediction is for. It needs only the standard library."""

import hashlib
from pathlib import Path

ROOT = Path(__file__).parents[2]
_FOLDERS = ("csrc/common", "csrc/cuda", "fuzzykernels/backends/triton")
_SUFFIXES = (".h", ".cu", ".cuh", ".py")


def digest(root: Path = ROOT) -> str:
    """The SHA-256 of the names and contents of the GPU kernels' source files."""
    total = hashlib.sha256()
    for folder in _FOLDERS:
        for path in sorted((root / folder).rglob("*")):
            if path.suffix in _SUFFIXES:
                total.update(path.relative_to(root).as_posix().encode() + b"\0")
                total.update(hashlib.sha256(path.read_bytes()).digest())
    return total.hexdigest()
