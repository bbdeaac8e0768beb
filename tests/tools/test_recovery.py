"""A kernel's fault leaves its process without a GPU. The checks after it must still run."""

import sys

import pytest

from tools.gpu_check import runner, steps

pytestmark = pytest.mark.spawns

CHECKS = """
import pytest
from tools.gpu_check.workers import common

def lost():
    raise RuntimeError("illegal memory access")

@pytest.fixture
def target():
    pass

def test_faults(target):
    common.wait_for_gpu = lost
    lost()

def test_follows(target):
    common.wait_for_gpu()

if __name__ == "__main__":
    common.run_checks({"faults": lambda: test_faults(0), "follows": lambda: test_follows(0)})
"""
PYTEST = "-m pytest -p tools.gpu_check.workers.pytest_plugin -n 1 --dist loadgroup"


@pytest.mark.parametrize("through", ["", PYTEST], ids=["a worker", "pytest"])
def test_a_new_process_goes_on_after_a_fault(tmp_path, through):
    (tmp_path / "checks.py").write_text(CHECKS)
    # The real one takes seconds to import, in each of three processes.
    (tmp_path / "torch.py").write_text("device = str\nclass cuda: is_initialized = bool\n")
    command = [sys.executable, *through.split(), "checks.py"]
    step = runner.Step("step", [command], {"PYTHONPATH": str(steps.ROOT)})
    result = runner.run([runner.Stage([step], 120)], tmp_path, lambda results: None)["step"]
    assert [check.outcome for check in result.checks] == ["failed", "passed"], result.log
    assert "illegal memory access" in result.checks[0].message
