"""Results have the same bits however the work is scheduled."""

import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from parity.cases import case_for
from parity.losses import OVERCLUSTERING, each, run
from parity.processes import run_code
from parity.tolerances import assert_same


@pytest.fixture
def set_threads():
    before = torch.get_num_threads()
    yield torch.set_num_threads
    torch.set_num_threads(before)


@each()
@pytest.mark.parametrize("classes", [10, 200])
def test_the_same_bits_from_run_to_run(target, loss, classes):
    case = case_for(loss, target, rows=300, classes=classes)
    assert_same(run(loss, case, target), run(loss, case.map(torch.clone), target))


@each()
@pytest.mark.parametrize(("rows", "classes"), [(4099, 10), (700, 70)])
def test_the_same_bits_on_any_number_of_threads(target, set_threads, loss, rows, classes):
    if target.backend != "cpu":
        pytest.skip("only the C++ kernels promise this")
    case = case_for(loss, target, rows=rows, classes=classes)
    set_threads(1)
    alone = run(loss, case, target)
    for threads in (2, 3, 7):
        set_threads(threads)
        assert_same(run(loss, case, target), alone)


@pytest.mark.spawns
@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_a_small_team_leaves_torch_s_threads_running():
    code = """
import os, torch, fuzzykernels as fk
torch.set_num_threads(8)
large, small = torch.ones(2**20), torch.ones(130, 5, 10)
seen = set()
for step in range(6):
    large.exp()
    if step == 1:
        seen = set(os.listdir("/proc/self/task"))
    fk.inverse_cross_entropy(small, small)
print(len(set(os.listdir("/proc/self/task")) - seen))
"""
    assert run_code(code) == ["0"]


def test_calls_from_several_python_threads(target):
    if target.backend != "cpu":
        pytest.skip("only the C++ kernels release the GIL")
    cases = [case_for(OVERCLUSTERING, target, rows=400, classes=20 + extra) for extra in range(8)]

    def call(case):
        return run(OVERCLUSTERING, case, target)

    with ThreadPoolExecutor(4) as pool:
        assert_same(list(pool.map(call, cases)), list(map(call, cases)))


def test_subnormals_are_not_flushed_after_a_call(target):
    run(OVERCLUSTERING, case_for(OVERCLUSTERING, target, rows=2000), target)
    # Large enough for torch to use the threads that the kernels used.
    halved = torch.full((2**17,), torch.finfo(torch.float32).smallest_normal) / 2
    assert halved.view(torch.int32).all()
