"""``fuzzykernels doctor``, with both GPU backends required. Argument: where the build is."""

import importlib.metadata
import sys
from functools import partial
from pathlib import Path
from typing import Any

import torch

import fuzzykernels
from fuzzykernels import machine
from fuzzykernels.doctor import diagnose
from tools.gpu_check.steps import BACKENDS
from tools.gpu_check.workers.common import DEVICE, journal, run_checks, serving


def describe() -> dict[str, Any]:
    """The facts that the results depend on."""
    versions = {"Triton": importlib.metadata.version("triton"), "CUDA": torch.version.cuda}
    return machine.describe(DEVICE) | versions


def _is_the_build(site: str) -> None:
    if not Path(fuzzykernels.__file__).is_relative_to(site):
        raise RuntimeError(
            f"Python imports {fuzzykernels.__file__}, not the build in {site}; "
            "for an editable install, pass --installed"
        )


def main(*site: str) -> None:
    run_checks({"machine": describe})
    if site:
        run_checks({"the build is imported": partial(_is_the_build, *site)})
    journal().plan(required := [f"{serving(backend)} on {DEVICE}" for backend in BACKENDS])
    for device, backend, state, detail in diagnose():
        name = f"{backend} on {device}"
        print(f"{name}: {state}, {detail}")
        if state != "unavailable" or name in required:
            journal().record(name, "passed" if state == "works" else "failed", detail)


if __name__ == "__main__":
    main(*sys.argv[1:])
