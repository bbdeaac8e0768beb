"""Builds the package against the installed ones. Arguments: where to put it, CMake's folder."""

import os
import subprocess
import sys
from functools import partial
from pathlib import Path

import torch

from tools.gpu_check.steps import ROOT, cuda_program
from tools.gpu_check.workers.common import REHEARSAL, journal, run_checks


def _install(site: str, cmake: Path, **variables: str) -> None:
    command = [
        *(sys.executable, "-m", "pip", "install", "--verbose", "--disable-pip-version-check"),
        *("--no-build-isolation", "--no-deps", "--no-index", "--no-cache-dir"),
        *("--target", site, f"--config-settings=build-dir={cmake}", str(ROOT)),
    ]
    built = subprocess.run(
        command,
        env=os.environ | variables,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        errors="replace",
    )
    print(built.stdout)
    if built.returncode:
        errors = [line for line in built.stdout.splitlines() if "error" in line.lower()]
        raise RuntimeError("\n".join(["the build failed; log.txt has all of it", *errors[:15]]))


def _with_cuda(site: str, cmake: Path) -> None:
    if (nvcc := os.environ.get("CUDACXX") or cuda_program("nvcc")) is None:
        raise RuntimeError("there is no nvcc on the path; set CUDACXX")
    capabilities = map(torch.cuda.get_device_capability, range(torch.cuda.device_count()))
    architectures = ";".join(sorted({f"{major}{minor}-real" for major, minor in capabilities}))
    _install(site, cmake, FUZZYKERNELS_CUDA="ON", CUDACXX=nvcc, CUDAARCHS=architectures)


def main(site: str, folder: str) -> None:
    cmake = Path(folder) / sys.implementation.cache_tag
    if not REHEARSAL:
        if not torch.cuda.is_available():
            journal().record("a GPU", "failed", "torch finds none; --rehearse runs without one")
            return
        run_checks({"with CUDA": partial(_with_cuda, site, cmake / "cuda")})
    # So that a fault in the CUDA code does not hide how Triton fares.
    if not Path(site).exists():
        run_checks(
            {"without CUDA": partial(_install, site, cmake / "cpu", FUZZYKERNELS_CUDA="OFF")}
        )


if __name__ == "__main__":
    main(*sys.argv[1:])
