"""Loads the compiled backends. Each module is a ``Kernels``, through python_api/bindings.h."""

import importlib
import os
import warnings
from typing import Any


def _load(name: str) -> tuple[Any, str | None]:
    try:
        return importlib.import_module(f"fuzzykernels.{name}"), None
    except ModuleNotFoundError:
        needs = "nvcc" if name == "_cuda" else "a C++ compiler"
        return None, f"it was not compiled; install fuzzykernels again where there is {needs}"
    except ImportError as error:
        return None, f"its compiled module did not load ({error})"


# Loaded after torch, so that both use the one OpenMP runtime that torch brings.
cpu_module, CPU_PROBLEM = _load("_cpu")
if cpu_module is not None and os.environ.get("FUZZYKERNELS_CPU"):
    try:
        cpu_module.set_level(os.environ["FUZZYKERNELS_CPU"].lower())
    except ValueError as error:
        CPU_PROBLEM = f"FUZZYKERNELS_CPU: {error}"
        warnings.warn(f"the cpu backend is off. {CPU_PROBLEM}", stacklevel=1)

# Loading it starts nothing: the CUDA runtime looks for a driver only when a kernel is asked for.
cuda_module, CUDA_PROBLEM = _load("_cuda")
