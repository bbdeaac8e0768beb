"""The host's side of the CUDA backend, which the emulator lets a test watch."""

import functools

import pytest
import torch
from parity import emulated, losses
from parity.cases import case_for
from parity.losses import check, each, run
from parity.targets import Target
from torch.utils._python_dispatch import TorchDispatchMode

import fuzzykernels as fk
from fuzzykernels.backends import pool
from fuzzykernels.bench.cases import LOSSES, TARGET_SHAPES, Case
from fuzzykernels.losses.dispatch import Loss

CUDA = Target("cuda", "cuda", max_elements=2**23, checks_values=False)


@pytest.fixture
def controls():
    if emulated.module() is None:
        pytest.skip("`make test` builds the emulator")
    controls = emulated.module().controls
    with emulated.activated("ascending"):
        yield controls
    controls.fails, controls.device, controls.stream = False, 0, 0
    controls.runs = controls.has_tf32 = True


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
        *[
            (name, 3 if "x" in loss.inputs else 1)
            for name, loss in LOSSES.items()
            if loss.shapes == TARGET_SHAPES
        ],
        ("ema_update", 2),
    ],
)
def test_launches_of_forward_and_backward(controls, monkeypatch, name, launches):
    # Or the watching itself would send the call through the registered operator.
    monkeypatch.setattr(torch._C, "_len_torch_dispatch_stack", lambda: 0)
    monkeypatch.setattr(Loss, "check_values", lambda *_: None)  # as after a GPU's first call
    monkeypatch.setattr(pool, "SMALLEST", 2**62)  # which serves the CPU alone
    controls.runs = False
    for shape in [shape for shape in LOSSES[name].shapes if shape[-1] < 1000 and len(shape) < 4]:
        step = Case(name, shape, torch.device("cpu")).fused("cuda")
        controls.launches = []
        with Operations() as operations:
            step()
        assert (len(controls.launches), operations.names) == (launches, set())


@each()
def test_kernels_go_to_the_given_device_and_stream(controls, loss):
    controls.device, controls.stream = 1, 0x1230
    run(loss, case_for(loss, CUDA), CUDA)
    assert {(launch.device, launch.stream) for launch in controls.launches} == {(1, 0x1230)}
    assert emulated.module().current_device() == 0


@each()
def test_a_refused_launch_raises(controls, loss):
    controls.device, controls.fails = 1, True
    with pytest.raises(RuntimeError, match="CUDA error: unspecified launch failure"):
        run(loss, case_for(loss, CUDA), CUDA)
    assert emulated.module().current_device() == 0


@each([losses.INVERSE, losses.OVERCLUSTERING, losses.ENSEMBLE])
@pytest.mark.parametrize("rows", [3, 2**17])
def test_every_number_of_classes_has_a_launch_that_fits_any_gpu(controls, loss, rows):
    controls.runs, most_shared = False, 0
    for classes in [*range(2, 129), *([] if rows > 3 else [*range(129, 1100, 23), 2433])]:
        views = [torch.zeros(1, classes).expand(rows, -1) for _ in loss.views]
        if loss is losses.ENSEMBLE:
            views.append(index := torch.zeros(rows, dtype=torch.int64))
            call = functools.partial(fk.TemporalEnsemble(1, classes, backend="cuda"), labels=index)
        else:
            call = functools.partial(getattr(fk, loss.name), backend="cuda")
        controls.launches = []
        result = call(views[0].requires_grad_(), *views[1:])
        torch.autograd.grad(result if loss is losses.INVERSE else result.total, views[0])
        most_shared = max(most_shared, *(launch.shared_bytes for launch in controls.launches))
    assert 0 < most_shared <= 64 * 1024  # sm_75 has no more


@pytest.mark.large
@pytest.mark.parametrize(
    ("rows", "heads", "classes"), [(1500, 9, 20), (301, 30, 36), (331, 7, 127)]
)
def test_joints_of_batches_that_fill_the_gpu(controls, rows, heads, classes):
    loss = losses.OVERCLUSTERING
    check(loss, case_for(loss, CUDA, rows=rows, heads=heads, classes=classes), CUDA)


@pytest.mark.parametrize("classes", [10, 70])
def test_joints_on_a_gpu_without_tf32(controls, classes):
    controls.has_tf32, loss = False, losses.OVERCLUSTERING
    check(loss, case_for(loss, CUDA, rows=50, heads=2, classes=classes), CUDA)


@pytest.mark.large
@each([losses.INVERSE, losses.KL, losses.ENSEMBLE])
@pytest.mark.parametrize(
    ("classes", "dtype"), [(21, "bfloat16"), (70, "float32"), (128, "float16")]
)
def test_a_large_batch_has_fewer_lanes_to_a_row(controls, loss, classes, dtype):
    shape = {"rows": 2**18 // classes + 3, "heads": None, "classes": classes}
    check(loss, case_for(loss, CUDA, dtype=getattr(torch, dtype), **shape), CUDA)


@pytest.mark.large
@each([losses.INVERSE, losses.ENSEMBLE])
def test_more_rows_than_one_sweep_of_the_grid(controls, loss):
    # Past 1,024 classes a block holds one row, and an H100 holds 660 such blocks at once.
    check(loss, case_for(loss, CUDA, rows=700, heads=None, classes=1025), CUDA)
