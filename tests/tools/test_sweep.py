"""The calls that `make gpu-check` makes: the sanitizers' sweep, the sample and the joints."""

import contextlib
import re
import subprocess

import pytest
import torch
from parity import cases, emulated, losses

from fuzzykernels import available_backends
from fuzzykernels.bench.cases import LOSSES
from tools.gpu_check.steps import ROOT
from tools.gpu_check.workers import joints, sample, sweep


@pytest.fixture(autouse=True)
def _on_the_cpu(monkeypatch):
    for worker in (sweep, sample):
        monkeypatch.setattr(worker, "DEVICE", torch.device("cpu"))


def test_every_width_meets_every_type_layout_and_batch():
    for kind, width, variants in sweep.planned("cuda"):
        assert {each.dtype for each in variants} == set(sweep.DTYPES)
        assert {each.rows > 512 for each in variants} == {False, True}
        assert any(each.classes % 2 for each in variants)
        if width < 1000 or kind == "inverse_cross_entropy":
            assert len({(each.dtype, each.layout) for each in variants}) == 9
    for field, values in (("dtype", sweep.DTYPES), ("layout", sweep.LAYOUTS), ("rows", sweep.ROWS)):
        assert {getattr(each, field) for *_, (each,) in sweep.planned("triton")} == set(values)


@pytest.mark.parametrize("layout", sweep.LAYOUTS)
def test_inputs_end_where_their_memory_does(layout):
    tensor = sweep.Variant(5, 7, torch.float16, layout).probabilities(3)
    assert tensor.is_leaf and tensor.is_contiguous() == (layout != "strided")
    assert bool(tensor.data_ptr() % 16) == (layout == "misaligned")
    assert tensor.untyped_storage().nbytes() == 2 * (tensor.storage_offset() + tensor.numel())


def emulated_kernels():
    """The name of each instance of a ``__global__`` function, by its address in the module."""
    sources = "".join(path.read_text("utf-8") for path in ROOT.glob("csrc/cuda/*.cu*"))
    names = re.findall(r"__global__ void\s+(?:__launch_bounds__\(.*\)\s+)?(\w+)\(", sources)
    assert len(names) == sources.count("__global__")
    command = ["nm", "--demangle", "--defined-only", emulated.module().__file__]
    pattern = rf"^(\w+) t [\w :()]*::((?:{'|'.join(names)})(?:<.*>)?)\([^{{\n]*\)$"
    found = re.findall(pattern, subprocess.check_output(command, text=True), re.M | re.I)
    assert {name.partition("<")[0] for _, name in found} == set(names)
    return {int(address, 16): name for address, name in found}


@pytest.mark.large
@pytest.mark.skipif(not emulated.module(), reason="needs the emulator")
def test_every_cuda_kernel_is_launched(monkeypatch):
    """The emulator notes each launch and runs none. The widths left out differ only in lanes."""
    widths = [width for width in sweep._CUDA_WIDTHS if not 1024 < width <= 4096]
    monkeypatch.setattr(sweep, "_CUDA_WIDTHS", widths)
    monkeypatch.setattr(emulated.module().controls, "runs", False)
    with emulated.activated("ascending"):
        for call in sweep.calls("cuda", "cuda").values():
            call()
        launched = {launch.kernel for launch in emulated.module().controls.launches}
    assert [name for address, name in emulated_kernels().items() if address not in launched] == []


def launch_sample(backend, type_name):
    """The kernels do not run, so the comparisons fail."""
    for check in sample.checks(backend, type_name).values():
        with contextlib.suppress(AssertionError):
            check()


@pytest.mark.parametrize("type_name", sample.DTYPES)
def test_the_sample_has_every_loss(type_name):
    sampled = {name.split()[0].partition("-")[0] for name in sample.checks("cuda", type_name)}
    assert sampled >= {name.partition("-")[0] for name in LOSSES}


@pytest.mark.skipif(not emulated.module(), reason="needs the emulator")
@pytest.mark.parametrize("type_name", sample.DTYPES)
def test_the_sample_launches_every_cuda_kernel(monkeypatch, type_name):
    monkeypatch.setattr(emulated.module().controls, "runs", False)
    with emulated.activated("ascending"):
        launch_sample("cuda", type_name)
        launched = {launch.kernel for launch in emulated.module().controls.launches}
    names = {address: name.partition("<")[0] for address, name in emulated_kernels().items()}
    assert {names[address] for address in launched} == set(names.values())


@pytest.mark.skipif("triton" not in available_backends("cpu"), reason="needs the interpreter")
@pytest.mark.parametrize("type_name", sample.DTYPES)
def test_the_sample_launches_every_triton_kernel(monkeypatch, type_name):
    launched = set()
    monkeypatch.setattr(
        "triton.runtime.interpreter.InterpretedFunction.run",
        lambda kernel, *arguments, **options: launched.add(kernel.fn.__name__),
    )
    launch_sample("triton", type_name)
    paths = ROOT.glob("fuzzykernels/backends/triton/**/*.py")
    sources = "".join(path.read_text("utf-8") for path in paths)
    assert launched == set(re.findall(r" launch\(\s*(\w+),", sources))


@pytest.mark.parametrize(("error", "fails"), [(0, False), (2**-11, True), (torch.nan, True)])
def test_a_joint_with_tf32s_rounding_fails_and_is_reported(tmp_path, monkeypatch, error, fails):
    def coarse(*arguments, run=losses.run):
        (joint,), gradients = run(*arguments)
        return [joint * (1 + error)], gradients

    monkeypatch.setenv("GPU_CHECK_JOURNAL", str(tmp_path / "journal"))
    monkeypatch.setattr(losses, "run", coarse)
    shares = joints.measure("a joint", "reference", losses.JOINT, cases.Recipe())
    assert [share > 1 for share in shares.values()] == [fails, False]
    failures = [(check.outcome, check.data) for check in joints.journal().read().values()]
    assert failures == [("failed", shares)] * fails
