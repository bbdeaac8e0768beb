"""``fuzzykernels doctor``, with both GPU backends required."""

import importlib.metadata
from typing import Any

import torch

from fuzzykernels import machine
from fuzzykernels.cli.doctor import diagnose
from tools.gpu_check.steps import BACKENDS
from tools.gpu_check.workers.common import DEVICE, journal, run_checks, serving


def describe() -> dict[str, Any]:
    """The facts that the results depend on."""
    versions = {"Triton": importlib.metadata.version("triton"), "CUDA": torch.version.cuda}
    return machine.describe(DEVICE) | versions


def main() -> None:
    run_checks({"machine": describe})
    journal().plan(required := [f"{serving(backend)} on {DEVICE}" for backend in BACKENDS])
    for device, backend, state, detail in diagnose():
        name = f"{backend} on {device}"
        print(f"{name}: {state}, {detail}")
        if state != "unavailable" or name in required:
            journal().record(name, "passed" if state == "works" else "failed", detail)


if __name__ == "__main__":
    main()
