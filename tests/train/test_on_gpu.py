"""Training steps as real CUDA graphs. `make gpu-check` rehearses these with a recording."""

import contextlib
import os

import pytest
import torch
from torch import nn
from train.recording import act_as_a_gpu
from train.replay_cases import CASES, SHORT, replayed_and_eager

from fuzzykernels.train.replayed_step import ReplayedStep

pytestmark = pytest.mark.traces


@pytest.fixture
def where(target, monkeypatch):
    """The settings for the target's device and backend."""
    if target.fused and target.device == "cuda":
        return {"device": "cuda", "backend": target.backend}
    if not os.environ.get("GPU_CHECK_REHEARSAL"):
        pytest.skip("needs a fused backend on a GPU")
    act_as_a_gpu(monkeypatch)
    return {"device": "cpu"}


@contextlib.contextmanager
def no_sync(device):
    if device == "cuda":
        torch.cuda.set_sync_debug_mode("error")
    try:
        yield
    finally:
        if device == "cuda":
            torch.cuda.set_sync_debug_mode("default")


@pytest.mark.parametrize("case", CASES)
def test_graphs_equal_eager_steps(where, quick, tmp_path, monkeypatch, capsys, case):
    method, settings, _ = CASES[case]
    # With its usual epsilon, Adam turns the rounding of an atomic sum into a full step.
    adam = torch.optim.Adam
    monkeypatch.setattr(torch.optim, "Adam", lambda *given, **more: adam(*given, eps=0.1, **more))
    settings = {"precision": "float32"} | settings | where
    replayed, eager = replayed_and_eager(quick, tmp_path, monkeypatch, method, settings)
    assert "No CUDA graph" not in capsys.readouterr().err
    torch.testing.assert_close(replayed, eager, rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize("case", CASES)
def test_no_replayed_step_waits_for_the_gpu(where, quick, tmp_path, monkeypatch, case):
    (method, settings, captures), take, watched = CASES[case], ReplayedStep._take, []

    def take_with_no_sync(step, rows, number):
        if number % step.state.method.kinds_of_step() not in step._replays:
            return take(step, rows, number)
        watched.append(number)
        with no_sync(where["device"]):
            return take(step, rows, number)

    monkeypatch.setattr(ReplayedStep, "_take", take_with_no_sync)
    quick(method, tmp_path, **SHORT | settings | where)
    assert len(watched) >= captures


def test_a_module_that_waits_for_the_gpu_trains_eagerly(where, quick, tmp_path, capsys):
    if where["device"] == "cpu":
        pytest.skip("the CPU waits for nothing")
    # With no momentum, batch norm reads its count of batches on the host.
    backbone = nn.Sequential(nn.Conv2d(3, 8, 3), nn.BatchNorm2d(8, momentum=None), nn.ReLU())
    assert quick("supervised", tmp_path, backbone=backbone, **where)["accuracy"] > 90
    assert "makes the host wait" in capsys.readouterr().err
