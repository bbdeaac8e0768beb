"""Compiles the CUDA module as CMakeLists.txt does, for a machine without CMake or Ninja."""

import subprocess
import sysconfig
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import torch

from tools.gpu_check import machine


def run(command: Sequence[str], variables: dict[str, str] | None = None) -> None:
    """Print a build command's output. If it fails, raise with the lines that name an error."""
    built = subprocess.run(
        command,
        env=variables,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        errors="replace",
    )
    print(built.stdout)
    if built.returncode:
        errors = [line for line in built.stdout.splitlines() if "error" in line.lower()]
        raise RuntimeError("\n".join(["the build failed; log.txt has all of it", *errors[:15]]))


def compile_module(nvcc: str, architectures: Sequence[str], root: Path, folder: Path) -> Path:
    """The module, made in ``folder`` for architectures such as "90"."""
    folder.mkdir(parents=True, exist_ok=True)
    targets = [f"-gencode=arch=compute_{each},code=sm_{each}" for each in architectures]
    # torch ships pybind11's headers.
    includes = [root / "csrc", sysconfig.get_path("include"), Path(torch.__path__[0], "include")]
    flags = ["-std=c++17", "-O3", "-DNDEBUG", "-Xcompiler=-fPIC,-fvisibility=hidden", *targets]
    flags += [f"-I{include}" for include in includes]
    sources = [root / "python_api/cuda_module.cpp", *sorted(root.glob("csrc/cuda/*.cu"))]
    objects = {str(source): str(folder / f"{source.name}.o") for source in sources}
    with ThreadPoolExecutor(machine.cores()) as pool:
        list(pool.map(run, ([nvcc, *flags, "-c", each, "-o", objects[each]] for each in objects)))
    module = folder / f"_cuda{sysconfig.get_config_var('EXT_SUFFIX')}"
    run([nvcc, "-shared", "-cudart=static", *targets, *objects.values(), "-o", str(module)])
    return module
