import dataclasses
import re

import pytest

import fuzzykernels as fk
from fuzzykernels import backends
from fuzzykernels.backends import native
from fuzzykernels.bench import cases
from fuzzykernels.cli import main


@pytest.fixture(autouse=True)
def without_the_interpreter(monkeypatch):
    """It takes a minute over these shapes, and the parity suite covers it."""
    monkeypatch.setattr(backends, "NAMES", ("cpu", "reference"))


def test_the_compiled_backend_works(capsys):
    assert main(["doctor"]) == 0
    assert re.search(r"cpu +works", capsys.readouterr().out)


def test_a_missing_backend_is_explained(monkeypatch, capsys):
    monkeypatch.setattr(native, "CPU_PROBLEM", "its compiled module did not load")
    assert main(["doctor"]) == 0
    assert re.search(r"cpu +unavailable +its compiled module", capsys.readouterr().out)


def test_a_wrong_result_fails(monkeypatch, capsys):
    def slightly_off(p, q, backend):
        return fk.inverse_cross_entropy(p, q, backend=backend) * (1.001 if backend == "cpu" else 1)

    wrong = dataclasses.replace(cases.LOSSES["inverse_cross_entropy"], fused=slightly_off)
    monkeypatch.setitem(cases.LOSSES, "inverse_cross_entropy", wrong)
    assert main(["doctor"]) == 1
    assert re.search(r"cpu +FAILS +inverse_cross_entropy", capsys.readouterr().out)
