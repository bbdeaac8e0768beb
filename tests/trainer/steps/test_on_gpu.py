"""Training steps as real CUDA graphs. `make gpu-check` rehearses these on a pretend GPU."""

import os

import pytest
import torch
from torch import nn
from trainer.pretend_device import pretend_gpu
from trainer.replay_cases import (
    CASES,
    SHORT,
    interrupt_steps,
    refuse_syncs_in_replays,
    replayed_and_eager,
)

from fuzzykernels.train import predict

pytestmark = pytest.mark.traces
PRETEND = {"device": "cuda", "backend": "reference"}


@pytest.fixture
def where(target, monkeypatch):
    """The settings for the target's device and backend."""
    if target.fused and target.device == "cuda":
        yield {"device": "cuda", "backend": target.backend}
    elif os.environ.get("GPU_CHECK_REHEARSAL"):
        with pretend_gpu(monkeypatch):
            yield PRETEND
    else:
        pytest.skip("needs a fused backend on a GPU")


@pytest.fixture
def compare(where, quick, tmp_path, monkeypatch, capsys):
    """Holds a run with graphs to one without, and returns what they logged."""
    # With its usual epsilon, Adam turns the rounding of an atomic sum into a full step.
    adam = torch.optim.Adam
    monkeypatch.setattr(torch.optim, "Adam", lambda *given, **more: adam(*given, eps=0.1, **more))

    def run(method, settings, patch=monkeypatch):
        settings = {"precision": "float32"} | settings | where
        replayed, eager = replayed_and_eager(quick, tmp_path, patch, method, settings)
        torch.testing.assert_close(replayed, eager, rtol=1e-4, atol=1e-5)
        return capsys.readouterr().err

    return run


@pytest.mark.parametrize("case", CASES)
def test_graphs_equal_eager_steps(compare, case):
    assert "No CUDA graph" not in compare(*CASES[case][:2])


def _run_out_of_memory(loss):
    if torch.cuda.is_current_stream_capturing():
        raise torch.OutOfMemoryError("out of memory")


FAILURES = {
    "a sync that torch refuses": lambda loss: loss.item(),
    "a sync that invalidates the capture": lambda loss: torch.cuda.synchronize(),
    "an error": _run_out_of_memory,
}


@pytest.mark.parametrize("failure", FAILURES)
def test_a_failed_capture_leaves_eager_steps(where, compare, quick, tmp_path, capsys, failure):
    if where is PRETEND and "refuses" not in failure:
        pytest.skip("needs CUDA")
    with pytest.MonkeyPatch.context() as patch:
        interrupt_steps(patch, FAILURES[failure])
        assert "the capture failed" in compare("pi", {}, patch)
    if where is not PRETEND:
        assert torch.cuda.current_stream() == torch.cuda.default_stream()
        assert torch.cuda.get_sync_debug_mode() == 0
        torch.cuda.empty_cache()
    quick("pi", tmp_path / "next", **SHORT | where)
    assert "No CUDA graph" not in capsys.readouterr().err


@pytest.mark.parametrize("case", CASES)
def test_no_replayed_step_waits_for_the_gpu(where, quick, tmp_path, monkeypatch, case):
    (method, settings, captures), watched = CASES[case], refuse_syncs_in_replays(monkeypatch)
    quick(method, tmp_path, **SHORT | settings | where)
    assert len(watched) >= captures


def test_a_module_that_waits_for_the_gpu_trains_eagerly(where, quick, tmp_path, capsys):
    if where is PRETEND:
        pytest.skip("needs CUDA")
    # With no momentum, batch norm reads its count of batches on the host.
    backbone = nn.Sequential(nn.Conv2d(3, 8, 3), nn.BatchNorm2d(8, momentum=None), nn.ReLU())
    assert quick("supervised", tmp_path, backbone=backbone, **where)["accuracy"] > 90
    assert "the capture failed" in capsys.readouterr().err


def test_float32_convolutions_keep_their_bits(where, quick, squares, tmp_path):
    """TF32 rounds 1 + 2⁻¹² to 1. The layer is wide enough for cuDNN to take tensor cores."""
    maps = torch.full((8, 64, 16, 16), 1 + 2**-12, device=where["device"])
    weight, errors = torch.ones(64, 64, 3, 3, device=where["device"]), []

    def probe():
        sums = nn.functional.conv2d(maps, weight)
        errors.append(float((sums / (64 * 9 * (1 + 2**-12)) - 1).abs().max()))

    backbone = nn.Sequential(nn.Conv2d(3, 4, 3))
    backbone.register_forward_hook(lambda _, __, output: probe() if output.is_cuda else None)
    quick("supervised", tmp_path, backbone=backbone, precision="float32", **SHORT | where)
    predict(tmp_path, squares / "val", device=where["device"], backbone=backbone)
    assert max(errors) < 2**-14
