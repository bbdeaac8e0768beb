"""Builds the package against the installed ones. Arguments: where to put it, a work folder."""

import os
import shutil
import subprocess
import sys
from functools import partial
from pathlib import Path

import pybind11
import torch

from tools.gpu_check.steps import ROOT, cuda_program
from tools.gpu_check.workers.common import REHEARSAL, run_checks


def _cuda_variables() -> dict[str, str]:
    """For the GPUs at hand only. A rehearsal compiles for an H100, if it finds nvcc."""
    if (nvcc := os.environ.get("CUDACXX") or cuda_program("nvcc")) is None:
        if not REHEARSAL:
            raise RuntimeError("there is no nvcc on the path; set CUDACXX")
        return {"FUZZYKERNELS_CUDA": "OFF"}
    found = set(map(torch.cuda.get_device_capability, range(torch.cuda.device_count())))
    architectures = ";".join(f"{major}{minor}-real" for major, minor in sorted(found or {(9, 0)}))
    return {"FUZZYKERNELS_CUDA": "ON", "CUDACXX": nvcc, "CUDAARCHS": architectures}


def _install(site: Path, folder: Path) -> None:
    command = [
        *(sys.executable, "-m", "pip", "install", "--verbose", "--disable-pip-version-check"),
        *("--no-build-isolation", "--no-deps", "--no-index", "--no-cache-dir", "--no-compile"),
        *("--target", str(site), f"--config-settings=build-dir={folder}", str(ROOT)),
        # Left to itself, CMake looks only in the interpreter's own site-packages.
        f"--config-settings=cmake.define.pybind11_DIR={pybind11.get_cmake_dir()}",
    ]
    if subprocess.run(command, env=os.environ | _cuda_variables(), check=False).returncode:
        raise RuntimeError("pip could not build the package; the compiler's words are in log.txt")
    code = "import importlib.util as util; print(util.find_spec('fuzzykernels').origin, end='')"
    origin = subprocess.check_output([sys.executable, "-c", code], cwd=site, text=True)
    if not Path(origin).is_relative_to(site):
        raise RuntimeError(
            f"Python imports {origin}, not the build in {site}; "
            "for an editable install, pass --installed"
        )


def main(site: Path, folder: Path) -> None:
    shutil.rmtree(site, ignore_errors=True)
    run_checks({"pip install": partial(_install, site, folder / sys.implementation.cache_tag)})


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
