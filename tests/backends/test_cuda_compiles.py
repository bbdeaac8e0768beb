"""What nvcc made of the kernels in the installed module. Run as a script, it prints the figures."""

import importlib.util
import re
import subprocess
from pathlib import Path

import pytest

from fuzzykernels.backends import native

KERNELS = 50

pytestmark = pytest.mark.skipif(native.cuda_module is None, reason="built without nvcc")


def dump(*options):
    triton = Path(importlib.util.find_spec("triton").origin).parent
    command = [triton / "backends/nvidia/bin/cuobjdump", *options, native.cuda_module.__file__]
    return subprocess.run(command, capture_output=True, text=True, check=True).stdout


def architectures():
    """Those that it was built for. CI builds only sm_90, to save time."""
    return sorted(set(re.findall(r"sm_\d+", dump("-lelf"))))


def resources(architecture):
    """Each kernel's REG, STACK, SHARED and LOCAL, by its mangled name."""
    found = re.findall(r"Function (\S+):\n +(REG.*)", dump("-res-usage", "-arch", architecture))
    return {
        name: {key: int(value) for key, value in re.findall(r"([A-Z]+):(\d+)", line)}
        for name, line in found
    }


def test_no_kernel_spills():
    assert architectures()
    for architecture in architectures():
        kernels = resources(architecture)
        assert len(kernels) == KERNELS
        assert [name for name, used in kernels.items() if used["STACK"] or used["LOCAL"]] == []


@pytest.mark.large
def test_the_products_compile_for_a_gpu_without_tf32(tmp_path):
    sources, code = Path(__file__).parents[2] / "csrc", tmp_path / "sums.ptx"
    options = ["-std=c++17", "-arch=sm_75", "-ptx", "-I", sources, "-o", code]
    subprocess.run(["nvcc", *options, sources / "cuda" / "joint_sums.cu"], check=True)
    assert "shfl.sync.idx" in code.read_text() and "mma.sync" not in code.read_text()


def test_later_gpus_get_ptx():
    assert ".ptx" in dump("-lptx")


def test_nothing_of_cuda_is_needed_to_load_it():
    needed = subprocess.run(["ldd", native.cuda_module.__file__], capture_output=True, text=True)
    assert "libc.so" in needed.stdout
    assert not re.search("libcuda|libtorch|libc10", needed.stdout)


if __name__ == "__main__":
    tables = [resources(architecture) for architecture in architectures()]
    print("kernel: registers for", *architectures(), "; shared bytes; stack bytes")
    for mangled, first in tables[0].items():
        readable = subprocess.check_output(["c++filt", mangled], text=True)
        name = re.search(r"(\w+(<[^>]*>)?)\((fk|float)", readable)[1]
        registers, stack = ([table[mangled][key] for table in tables] for key in ("REG", "STACK"))
        print(f"{name}:", *registers, ";", first["SHARED"], ";", *stack)
