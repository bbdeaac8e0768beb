"""The host's side of the CUDA backend, which the emulator lets a test watch."""

import pytest
import torch
from parity import emulated, losses
from parity.cases import case_for
from parity.losses import check, each, run
from parity.targets import Target
from torch.utils._python_dispatch import TorchDispatchMode

from fuzzykernels.bench.cases import LOSSES, Case
from fuzzykernels.losses import fused

CUDA = Target("cuda", "cuda", max_elements=2**23, checks_values=False)


@pytest.fixture
def controls():
    if emulated.module() is None:
        pytest.skip("`make test` builds the emulator")
    controls = emulated.module().controls
    with emulated.activated("ascending"):
        yield controls
    controls.fails, controls.device, controls.stream = False, 0, 0


class Operations(TorchDispatchMode):
    """Names the operations of torch that would launch a kernel or copy."""

    def __init__(self):
        super().__init__()
        self.names = set()

    def __torch_dispatch__(self, operator, types, arguments=(), keywords=None):
        if "empty" not in operator.__name__ and not operator.is_view:
            self.names.add(operator.__name__)
        return operator(*arguments, **(keywords or {}))


@pytest.mark.parametrize(
    ("name", "launches"),
    [
        ("inverse_cross_entropy", 3),
        ("mutual_information_loss", 4),
        ("overclustering_loss", 4),
        ("classification_loss", 4),
        ("temporal_ensembling_loss", 3),
        ("TemporalEnsemble", 4),
        ("ema_update", 2),
    ],
)
def test_launches_of_forward_and_backward(controls, monkeypatch, name, launches):
    # Or the watching itself would send the call through the registered operator.
    for module in (fused.pair, fused.temporal, fused.ema):
        monkeypatch.setattr(module, "needs_operator", lambda *arguments: False)
    for shape in [shape for shape in LOSSES[name].shapes if shape[-1] < 1000]:
        step = Case(name, shape, torch.device("cpu")).fused("cuda")
        controls.launches = []
        with Operations() as operations:
            step()
        assert (len(controls.launches), operations.names) == (launches, set())


@each()
def test_kernels_go_to_the_given_device_and_stream(controls, loss):
    controls.device, controls.stream = 1, 0x1230
    run(loss, case_for(loss, CUDA), CUDA)
    assert set(controls.launches) == {(1, 0x1230)}
    assert emulated.module().current_device() == 0


@each()
def test_a_refused_launch_raises(controls, loss):
    controls.device, controls.fails = 1, True
    with pytest.raises(RuntimeError, match="CUDA error: unspecified launch failure"):
        run(loss, case_for(loss, CUDA), CUDA)
    assert emulated.module().current_device() == 0


@pytest.mark.large
@each([losses.INVERSE, losses.ENSEMBLE])
def test_more_rows_than_one_sweep_of_the_grid(controls, loss):
    # Past 1,024 classes a block holds one row, and a grid has at most 4,096 blocks.
    check(loss, case_for(loss, CUDA, rows=4100, heads=None, classes=1025), CUDA)
