"""The build of `make gpu-check` on a machine with nvcc and no build system."""

import ctypes
import shutil

import pytest
import torch

from tools.gpu_check import machine
from tools.gpu_check.workers import build

NVCC = machine.cuda_program("nvcc")
SOURCES = {
    "fuzzykernels/__init__.py": "",
    "csrc/cuda/answer.h": "int answer();",
    "csrc/cuda/answer.cu": "__global__ void kernel() {}\nint answer() { return 42; }",
    "python_api/cuda_module.cpp": """
        #include <pybind11/detail/common.h>
        #include "cuda/answer.h"
        extern "C" PYBIND11_EXPORT int ask() { return answer(); }
    """,
}

pytestmark = [pytest.mark.spawns, pytest.mark.skipif(NVCC is None, reason="needs nvcc")]


@pytest.fixture
def built(tmp_path, monkeypatch):
    """Builds a few lines in place of the project, and returns the package's folder."""
    root, which = tmp_path / "checkout", shutil.which
    absent = ("make", "cmake", "ninja")
    monkeypatch.setattr(shutil, "which", lambda name, **_: None if name in absent else which(name))
    monkeypatch.setattr(build, "_is_importable", lambda name: name not in absent)
    monkeypatch.setattr(build, "ROOT", root)
    monkeypatch.setenv("CUDACXX", NVCC)
    monkeypatch.setenv("GPU_CHECK_JOURNAL", str(tmp_path / "journal"))
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda index: (9, 0))

    def run(sources):
        for name, text in sources.items():
            (root / name).parent.mkdir(parents=True, exist_ok=True)
            (root / name).write_text(text + "\n")
        build.main(tmp_path / "site", tmp_path / "work")
        return tmp_path / "site" / "fuzzykernels"

    return run


def test_nvcc_alone_makes_the_module(built):
    (module,) = built(SOURCES).glob("_cuda.*.so")
    assert ctypes.CDLL(module).ask() == 42


def test_a_fault_in_the_cuda_code_leaves_the_python(built):
    package = built(SOURCES | {"python_api/cuda_module.cpp": "#error a mistake"})
    assert [path.name for path in package.iterdir()] == ["__init__.py"]
    assert "a mistake" in build.journal().read()["with nvcc alone"].message
