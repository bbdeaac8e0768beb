"""Builds the package against the installed ones. Arguments: where to put it, a work folder."""

import os
import shutil
import sys
from functools import partial
from importlib.util import find_spec
from pathlib import Path

import torch

from tools.gpu_check.machine import cuda_program
from tools.gpu_check.steps import ROOT
from tools.gpu_check.workers import nvcc
from tools.gpu_check.workers.common import REHEARSAL, journal, run_checks


def _is_importable(name: str) -> bool:
    spec = find_spec(name)
    return spec is not None and spec.origin is not None  # A mere folder of that name has none.


def _pip_can_build() -> bool:
    has_programs = all(shutil.which(name) or _is_importable(name) for name in ("cmake", "ninja"))
    return has_programs and all(map(_is_importable, ("pip", "scikit_build_core", "pybind11")))


def _install(site: Path, folder: Path, **variables: str) -> None:
    import pybind11

    command = [
        *(sys.executable, "-m", "pip", "install", "--verbose", "--disable-pip-version-check"),
        *("--no-build-isolation", "--no-deps", "--no-index", "--no-cache-dir", "--no-compile"),
        *("--target", str(site), f"--config-settings=build-dir={folder}", str(ROOT)),
        # Left to itself, CMake looks only in the interpreter's own site-packages.
        f"--config-settings=cmake.define.pybind11_DIR={pybind11.get_cmake_dir()}",
    ]
    nvcc.run(command, os.environ | variables)


def _copy_python(site: Path) -> None:
    ignored = shutil.ignore_patterns("__pycache__", "*.so")
    shutil.copytree(ROOT / "fuzzykernels", site / "fuzzykernels", ignore=ignored)


def _toolkit() -> tuple[str, list[str]]:
    """nvcc, and the architectures of the GPUs at hand."""
    if (program := os.environ.get("CUDACXX") or cuda_program("nvcc")) is None:
        raise RuntimeError("there is no nvcc on the path; set CUDACXX")
    capabilities = map(torch.cuda.get_device_capability, range(torch.cuda.device_count()))
    return program, sorted({f"{major}{minor}" for major, minor in capabilities})


def _with_pip(site: Path, folder: Path) -> None:
    program, architectures = _toolkit()
    real = ";".join(f"{each}-real" for each in architectures)
    _install(site, folder / "cuda", FUZZYKERNELS_CUDA="ON", CUDACXX=program, CUDAARCHS=real)


def _with_nvcc_alone(site: Path, folder: Path) -> None:
    module = nvcc.compile_module(*_toolkit(), ROOT, folder / "nvcc")
    _copy_python(site)
    shutil.copy(module, site / "fuzzykernels")


def main(site: Path, folder: Path) -> None:
    folder /= sys.implementation.cache_tag
    if REHEARSAL:
        ways = {"with pip": partial(_install, site, folder / "cpu", FUZZYKERNELS_CUDA="OFF")}
    elif torch.cuda.is_available():
        ways = {"with pip": partial(_with_pip, site, folder)} if _pip_can_build() else {}
        ways["with nvcc alone"] = partial(_with_nvcc_alone, site, folder)
        # So that a fault in the CUDA code does not hide how Triton fares.
        ways["without CUDA"] = partial(_copy_python, site)
    else:
        journal().record("a GPU", "failed", "torch finds none; --rehearse runs without one")
        return
    for name, way in ways.items():
        if not site.exists():
            run_checks({name: way})


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
