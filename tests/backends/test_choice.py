"""Which backend serves a call."""

from types import SimpleNamespace

import pytest
import torch
from parity.processes import run_code

import fuzzykernels as fk
from fuzzykernels import backends
from fuzzykernels.backends import gpu, native
from fuzzykernels.bench.cases import LOSSES


def on_gpu(elements=100, dtype=torch.float32):
    """All that the choice reads of a tensor."""
    device = torch.device("cuda", 0)
    return SimpleNamespace(
        is_cpu=False, is_cuda=True, device=device, dtype=dtype, numel=lambda: elements
    )


@pytest.fixture
def problems(monkeypatch):
    """A GPU on which both backends work, until a test adds a problem."""
    problems = {}
    monkeypatch.setattr(gpu, "problem", lambda name, *device: problems.get(name))
    monkeypatch.setitem(gpu.PREFERENCES, "default", "cuda")
    monkeypatch.setitem(gpu.PREFERENCES, "losses", {"a": [[100, "cuda"], [1000, "triton"]]})
    return problems


@pytest.mark.parametrize(
    ("loss", "elements", "expected"),
    [("a", 100, "cuda"), ("a", 101, "triton"), ("a", 10**9, "triton"), ("b", 500, "cuda")],
)
def test_auto_follows_the_table(problems, loss, elements, expected):
    assert backends.choose("auto", loss, on_gpu(elements), 10) == expected


def test_auto_passes_over_a_backend_that_does_not_work(problems):
    problems["cuda"] = "no driver"
    assert backends.choose("auto", "a", on_gpu(), 10) == "triton"
    with pytest.raises(RuntimeError, match="no driver"):
        backends.choose("cuda", "a", on_gpu(), 10)
    problems["triton"] = "not installed"
    assert backends.choose("auto", "a", on_gpu(), 10) == "reference"


@pytest.mark.parametrize("backend", ["cuda", "triton"])
def test_past_the_most_classes(problems, backend):
    assert backends.choose(backend, "a", on_gpu(), 4096) == backend
    assert backends.choose("auto", "a", on_gpu(), 4097) == "reference"
    with pytest.raises(RuntimeError, match="up to 4,096 classes"):
        backends.choose(backend, "a", on_gpu(), 4097)


def test_auto_never_picks_an_interpreter(monkeypatch):
    monkeypatch.setattr(native, "CPU_PROBLEM", "it did not load")
    assert backends.choose("auto", "a", torch.zeros(2, 2), 2) == "reference"


def test_the_table_names_real_losses_and_backends():
    assert gpu.PREFERENCES["default"] in ("cuda", "triton")
    for loss, entries in gpu.PREFERENCES["losses"].items():
        assert loss in LOSSES
        assert entries == sorted(entries)
        assert {backend for _, backend in entries} <= {"cuda", "triton"}


def test_a_gpu_that_is_not_there():
    assert fk.available_backends("cuda:99") == ["reference"]


@pytest.mark.spawns
def test_without_the_interpreter_cpu_tensors_do_not_load_triton():
    code = (
        "import os, sys; os.environ.pop('TRITON_INTERPRET', None); import fuzzykernels as fk\n"
        "print(*fk.available_backends(), 'fuzzykernels.backends.triton' in sys.modules)"
    )
    assert run_code(code) == ["cpu reference False"]
