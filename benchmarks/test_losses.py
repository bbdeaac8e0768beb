"""Forward + backward of every loss beside its peers: ``pytest benchmarks``.

The cases are those of ``fuzzykernels bench``. pytest-benchmark adds saved runs and comparisons
between commits, but times the contenders one after another, so take ratios from the command.
"""

import pytest

from fuzzykernels import machine
from fuzzykernels.bench.cases import LOSSES, Case
from fuzzykernels.bench.compare import check_agreement, contenders, fused_backends

DEVICE = machine.choose_device("auto")
CASES = [
    pytest.param(name, shape, id=f"{name}-{'x'.join(map(str, shape)) if at else 'small'}")
    for name, loss in LOSSES.items()
    for at, shape in enumerate(dict.fromkeys((loss.small_shape, *loss.shapes)))
]


@pytest.mark.parametrize(
    "contender", [*fused_backends(DEVICE), "eager", "compile", "per-head loop"]
)
@pytest.mark.parametrize(("name", "shape"), CASES)
def test_forward_and_backward(benchmark, name, shape, contender):
    case = Case(name, shape, DEVICE)
    step = contenders(case, compiled=contender == "compile").get(contender)
    if step is None:
        pytest.skip("it has no such contender")
    check_agreement(case, {contender: step})
    benchmark.group = f"{name} {shape}"
    benchmark(lambda: (step(), machine.wait_for(DEVICE)))
