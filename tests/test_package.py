"""Importing the package, its docstrings, and the process that it lives in."""

import doctest
import importlib
from pathlib import Path

import pytest
import torch
from parity.processes import run_code

import fuzzykernels as fk

DOCUMENTED = sorted(
    {
        getattr(fk, name).__module__
        for name in fk.__all__
        if name not in ("LossTerms", "compat", "nn")
    }
    | {"fuzzykernels.compat"}
)


@pytest.mark.parametrize("name", DOCUMENTED)
def test_docstring_examples(name):
    results = doctest.testmod(importlib.import_module(name), extraglobs={"torch": torch})
    assert results.attempted > 0
    assert results.failed == 0


def test_modules_that_were_saved_whole_still_load():
    """The file was made with ``torch.save`` at commit 76e32da. Never rewrite it."""
    saved = torch.load(Path(__file__).with_name("modules_format_1.pt"), weights_only=False)
    for module, inputs, expected in saved:
        result = module(*inputs)
        torch.testing.assert_close(getattr(result, "total", result), expected)


def test_the_compiled_backend_comes_first():
    backends = fk.available_backends()
    assert (backends[0], backends[-1]) == ("cpu", "reference")
    assert fk.available_backends("meta") == ["reference"]


@pytest.mark.spawns
def test_import_loads_no_trainer_and_leaves_cuda_alone():
    *modules, initialised = run_code(
        "import sys, torch; before = set(sys.modules); import fuzzykernels\n"
        "print(*set(sys.modules) - before, torch.cuda.is_initialized(), sep='\\n')"
    )
    assert "fuzzykernels.losses" in modules
    heavy = [f"fuzzykernels.{name}" for name in ("train", "data", "cli", "bench")]
    assert not {*heavy, "timm", "sklearn", "PIL", "rich"} & set(modules)
    assert initialised == "False"


@pytest.mark.spawns
def test_the_environment_chooses_an_instruction_set():
    code = "import fuzzykernels as fk; print(fk._cpu.level())"
    assert run_code(code, FUZZYKERNELS_CPU="Portable") == ["portable"]


@pytest.mark.spawns
def test_an_unknown_instruction_set_turns_the_backend_off_and_says_why(capfd):
    code = "import fuzzykernels as fk; print('cpu' in fk.available_backends())"
    assert run_code(code, FUZZYKERNELS_CPU="mmx") == ["False"]
    assert "FUZZYKERNELS_CPU: 'mmx'" in capfd.readouterr().err


@pytest.mark.spawns
def test_a_forked_child_computes_after_threads_were_used():
    code = """
import os, signal, torch, fuzzykernels as fk
torch.set_num_threads(2)
views = [torch.randn(2000, 3, 20, requires_grad=True) for _ in range(3)]
def step():
    total = fk.overclustering_loss(*views, backend="cpu").total
    return total.item(), torch.autograd.grad(total, views)[0].numpy().tobytes()
expected = step()
if (child := os.fork()) == 0:
    signal.alarm(30)
    os._exit(step() != expected)
print(os.waitpid(child, 0)[1], step() == expected)
"""
    assert run_code(code) == ["0 True"]
