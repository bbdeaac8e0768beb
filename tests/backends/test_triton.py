"""What the parity suite's small sizes and tall tiles leave out of the Triton backend."""

import contextlib
import math
from unittest import mock

import pytest
import torch
from parity import interpreted, losses, oracle
from parity.cases import case_for
from parity.losses import check, each
from parity.targets import Target
from parity.tolerances import Bounded, assert_same, assert_within

import fuzzykernels as fk
from fuzzykernels.bench.cases import Case
from fuzzykernels.losses.dispatch import DECLARED, Loss

kernels = pytest.importorskip("fuzzykernels.backends.triton")
pytestmark = pytest.mark.skipif(not kernels.is_interpreted, reason="the GPU runs the real tiles")

TARGET = Target("triton-real-tiles", "triton", checks_values=False)


@pytest.fixture(autouse=True)
def real_tiles():
    """New tensors start as NaN, or as the largest integer."""
    before = torch.are_deterministic_algorithms_enabled()
    torch.use_deterministic_algorithms(True, warn_only=True)
    with interpreted.with_real_tiles():
        yield
    torch.use_deterministic_algorithms(before)


@pytest.mark.parametrize(
    ("rows", "heads", "classes"),
    [(290, None, 3), (33, 2, 17), (35, None, 60), (50, None, 70), (17, None, 97), (3, None, 130)],
)
def test_the_tiles_of_a_gpu_with_a_joint(rows, heads, classes):
    loss = losses.OVERCLUSTERING
    check(loss, case_for(loss, TARGET, rows=rows, heads=heads, classes=classes), TARGET)


@each([losses.INVERSE, losses.ENSEMBLE, losses.EMA])
@pytest.mark.parametrize(("rows", "classes"), [(131, 10), (9, 70), (2, 1100)])
def test_the_tiles_of_a_gpu_without_a_joint(loss, rows, classes):
    layouts = ("sliced", "contiguous") * 2
    check(
        loss, case_for(loss, TARGET, rows=rows, heads=2, classes=classes, layouts=layouts), TARGET
    )


def test_more_tallies_than_one_load_holds():
    tallies = torch.rand(1100, 4, dtype=torch.float64, generator=torch.Generator().manual_seed(0))
    out = tuple(torch.empty(()) for _ in range(3))
    call = DECLARED["temporal_ensembling_loss"].call()
    kernels.finish(call.replace(supervised_weight=2, unsupervised_weight=3.0), tallies, None, out)
    terms = tallies[:, ::2].sum(0) / tallies[:, 1::2].sum(0)
    exact = torch.stack([2 * terms[0] + 3 * terms[1], *terms])
    assert_within(torch.stack(out), Bounded(exact, 1e-7 * exact))


@pytest.mark.parametrize("rows", [200, 700], ids=["scanned", "noted"])
@pytest.mark.parametrize("with_loss", [True, False])
def test_the_last_duplicate_that_is_in_range_updates(rows, with_loss):
    random = torch.Generator().manual_seed(0)
    ensemble = fk.TemporalEnsemble(90, 9, backend="triton")
    exact = oracle.Ensemble(90, 9, 0.6, "probabilities")
    for _ in range(2):
        logits = torch.randn(rows, 9, generator=random)
        index = torch.randint(-2, 93, (rows,), generator=random)
        labels = torch.randint(-1, 11 if with_loss else 9, (rows,), generator=random)
        if with_loss:
            ensemble(logits, index, labels)
        else:
            call = DECLARED["TemporalEnsemble"].call(logits).replace(index=index, momentum=0.6)
            kernels.ensemble_update(
                call.replace(averages=ensemble.averages, counts=ensemble.counts)
            )
        in_range = (index >= 0) & (index < 90) & (labels < 9)
        exact.update(logits[in_range].double(), index[in_range])
        assert ensemble.counts.tolist() == exact.counts
        assert_within(ensemble.targets(), Bounded(exact.targets(), 2e-6))


def test_a_subnormal_probability_has_a_finite_cross_entropy():
    view = torch.tensor([[1.0, 2.0**-140]])
    terms = fk.classification_loss(
        view, view, torch.tensor([1]), from_logits=False, backend="triton"
    )
    assert_same(terms.supervised, torch.tensor(140 * math.log(2)))


@pytest.mark.parametrize(
    ("name", "shape", "launches"),
    [
        ("inverse_cross_entropy", (130, 5, 10), 3),
        ("mutual_information_loss", (130, 5, 10), 4),
        ("overclustering_loss", (130, 5, 10), 4),
        ("overclustering_loss", (8192, 5, kernels.widest_joint), 4),
        ("classification_loss", (390, 5, 60), 4),
        ("temporal_ensembling_loss", (100, 10), 3),
        ("temporal_ensembling_loss", (4096, 10), 4),
        ("TemporalEnsemble", (100, 10), 3),
        ("TemporalEnsemble", (4096, 10), 5),
        ("ema_update", (100, 10), 2),
    ],
)
def test_launches_of_forward_and_backward(name, shape, launches):
    from triton.runtime.interpreter import InterpretedFunction

    step = Case(name, shape, torch.device("cpu")).fused("triton")
    torch.use_deterministic_algorithms(False)
    with (
        mock.patch.object(InterpretedFunction, "run") as run,
        # A GPU's values are checked only once.
        mock.patch.object(Loss, "check_values"),
        torch.autograd.profiler.profile() as profile,
    ):
        step()
    assert run.call_count == launches
    operators = {event.name for event in profile.function_events if "aten::" in event.name}
    views = {"aten::detach", "aten::flatten", "aten::resolve_neg", "aten::to"}
    assert {name for name in operators if "empty" not in name} <= views


@pytest.mark.parametrize("current", [0, 1])
def test_a_launch_goes_to_the_device_of_its_tensors(monkeypatch, current):
    devices, launched_on = [current], []

    @contextlib.contextmanager
    def on(device):
        devices.append(device)
        yield
        devices.pop()

    monkeypatch.setattr(kernels.launching, "is_interpreted", False)
    monkeypatch.setattr(torch.cuda, "current_device", lambda: devices[-1])
    monkeypatch.setattr(torch.cuda, "device", on)
    kernel = {(5,): lambda *arguments, num_warps: launched_on.append((devices[-1], num_warps))}
    kernels.launching.launch(kernel, mock.Mock(get_device=lambda: 1), 5, {"num_warps": 8})
    assert (launched_on, devices) == ([(1, 8)], [current])
