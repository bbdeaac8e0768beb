"""Which backend serves a call."""

import contextlib
from functools import partial
from types import SimpleNamespace

import pytest
import torch
from parity.processes import run_code
from parity.targets import select

import fuzzykernels as fk
from fuzzykernels import backends
from fuzzykernels.backends import gpu, native
from fuzzykernels.bench.cases import LOSSES
from fuzzykernels.losses.dispatch import DECLARED


def on_gpu(elements=100, name="a", classes=10, loss="inverse_cross_entropy"):
    """A call, with all that the choice reads of its tensor."""
    facts = {"dtype": torch.float32, "shape": (2, classes), "numel": lambda: elements}
    like = SimpleNamespace(is_cuda=True, device=torch.device("cuda", 0), **facts)
    return DECLARED[loss].call(like).replace(name=name)


@pytest.fixture
def problems(monkeypatch):
    """A GPU on which both backends work, until a test adds a problem."""
    pytest.importorskip("triton")
    problems = {}
    monkeypatch.setattr(native, "cuda_module", gpu.triton_kernels())  # with the same limits
    monkeypatch.setattr(gpu, "problem", lambda name, *device: problems.get(name))
    monkeypatch.setitem(gpu.PREFERENCES, "default", "cuda")
    monkeypatch.setitem(gpu.PREFERENCES, "losses", {"a": [[100, "cuda"], [1000, "triton"]]})
    return problems


@pytest.mark.parametrize(
    ("loss", "elements", "expected"),
    [("a", 100, "cuda"), ("a", 101, "triton"), ("a", 10**9, "triton"), ("b", 500, "cuda")],
)
def test_auto_follows_the_table(problems, loss, elements, expected):
    assert backends.choose("auto", on_gpu(elements, loss)) == expected


def test_auto_passes_over_a_backend_that_does_not_work(problems):
    problems["cuda"] = "no driver"
    assert backends.choose("auto", on_gpu()) == "triton"
    with pytest.raises(RuntimeError, match="no driver"):
        backends.choose("cuda", on_gpu())
    problems["triton"] = "not installed"
    assert backends.choose("auto", on_gpu()) == "reference"


@pytest.mark.parametrize("backend", ["cuda", "triton"])
def test_past_the_most_classes(problems, backend):
    assert backends.choose(backend, on_gpu(classes=2**24)) == backend
    assert backends.choose("auto", on_gpu(classes=2**24 + 1)) == "reference"
    joint = partial(on_gpu, loss="mutual_information_loss")
    assert backends.choose(backend, joint(classes=4096)) == backend
    assert backends.choose("auto", joint(classes=4097)) == "reference"
    with pytest.raises(RuntimeError, match="up to 4,096 classes"):
        backends.choose(backend, joint(classes=4097))


def test_a_backend_declines_a_loss_that_it_has_no_kernels_for(problems, monkeypatch):
    monkeypatch.setattr(
        native, "cuda_module", SimpleNamespace(kinds=(), widest_joint=0, widest_row=0)
    )
    assert backends.choose("auto", on_gpu()) == "triton"
    with pytest.raises(RuntimeError, match="no kernels for this loss"):
        backends.choose("cuda", on_gpu())


def test_auto_never_picks_an_interpreter(monkeypatch):
    monkeypatch.setattr(native, "CPU_PROBLEM", "it did not load")
    assert backends.choose("auto", on_gpu().replace(anchor=torch.zeros(2, 2))) == "reference"


def test_the_table_names_real_losses_and_backends():
    assert gpu.PREFERENCES["default"] in ("cuda", "triton")
    for loss, entries in gpu.PREFERENCES["losses"].items():
        assert loss in LOSSES
        assert entries == sorted(entries)
        assert {backend for _, backend in entries} <= {"cuda", "triton"}


@pytest.fixture
def two_gpus(monkeypatch):
    """The devices that were current each time that the module was asked for its problem."""
    current, seen = [0], []

    @contextlib.contextmanager
    def device(index):
        current.append(index)
        yield
        current.pop()

    module = SimpleNamespace(problem=lambda index: seen.append(current[-1]) or "")
    monkeypatch.setattr(native, "cuda_module", module)
    monkeypatch.setattr(native, "CUDA_PROBLEM", None)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 2)
    monkeypatch.setattr(torch.cuda, "device", device)
    monkeypatch.setattr(gpu, "_device_problem", gpu._device_problem.__wrapped__)
    return seen


def test_the_module_is_asked_with_its_device_current(two_gpus):
    assert gpu.problem("cuda", "cuda", 1) is None
    assert two_gpus == [1]


def test_a_gpu_that_cannot_be_made_current(two_gpus, monkeypatch):
    def busy(index):
        raise RuntimeError("CUDA error: the device is busy\nFor debugging, consider")

    monkeypatch.setattr(torch.cuda, "device", busy)
    assert gpu.problem("cuda", "cuda", 1) == "CUDA error: the device is busy"


def test_triton_draws_fewer_examples_on_a_gpu(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(fk, "available_backends", lambda device: ["cuda", "triton"])
    assert [each.examples for each in select("cuda-gpu,triton-gpu")] == [60, 12]


def test_a_gpu_that_is_not_there():
    assert fk.available_backends("cuda:99") == ["reference"]


@pytest.mark.spawns
def test_without_the_interpreter_cpu_tensors_do_not_load_triton():
    code = (
        "import os, sys; os.environ.pop('TRITON_INTERPRET', None); import fuzzykernels as fk\n"
        "print(*fk.available_backends(), 'fuzzykernels.backends.triton' in sys.modules)"
    )
    assert run_code(code) == ["cpu reference False"]
