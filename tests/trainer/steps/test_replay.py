"""On the pretend GPU, a step that is recorded once and replayed gives what eager steps give."""

import pytest
import torch
from blank_data import described
from torch import nn
from trainer.pretend_device import pretend_gpu
from trainer.recording import RecordedGraphs
from trainer.replay_cases import (
    CASES,
    SHORT,
    interrupt_steps,
    refuse_syncs_in_replays,
    replayed_and_eager,
)

from fuzzykernels import backends, machine
from fuzzykernels.data.sources import Source
from fuzzykernels.features import computed
from fuzzykernels.trainer.methods import parse_request
from fuzzykernels.trainer.steps.cuda_graph import CudaGraphStep


class Counting(nn.Conv2d):
    calls = 0

    def forward(self, images):
        self.calls += 1
        return super().forward(images) * self.calls


@pytest.fixture
def graphs(monkeypatch):
    with pretend_gpu(monkeypatch) as graphs:
        yield graphs


@pytest.fixture
def compare(quick, tmp_path, monkeypatch):
    def run(method, **settings):
        settings["device"] = "cuda"
        replayed, eager = replayed_and_eager(quick, tmp_path, monkeypatch, method, settings)
        torch.testing.assert_close(replayed, eager, rtol=0, atol=0)
        return len(eager["history"]) * (SHORT | settings)["steps"]

    return run


@pytest.mark.parametrize("case", CASES)
def test_replayed_steps_equal_eager_ones(graphs, compare, monkeypatch, capsys, case):
    (method, settings, captures), watched = CASES[case], refuse_syncs_in_replays(monkeypatch)
    steps = compare(method, **settings)
    assert "No CUDA graph" not in capsys.readouterr().err
    assert (graphs.captures, graphs.replays) == (captures, steps - 3 * captures)
    assert len(watched) == graphs.replays - captures


def test_a_planted_sync_around_a_replay_is_caught(graphs, compare, monkeypatch):
    take = CudaGraphStep._take

    def take_after_a_look(step, rows, number):
        rows.tolist()
        return take(step, rows, number)

    monkeypatch.setattr(CudaGraphStep, "_take", take_after_a_look)
    refuse_syncs_in_replays(monkeypatch)
    with pytest.raises(RuntimeError, match="makes the host wait"):
        compare("supervised")


@pytest.mark.parametrize("reason", ["too many", "Python code", "host wait", "capture failed"])
def test_steps_stay_eager_where_a_graph_cannot_work(graphs, compare, monkeypatch, capsys, reason):
    def failing(work):
        RecordedGraphs().capture(work)
        raise RuntimeError("out of memory")

    if reason == "too many":
        monkeypatch.setattr(computed, "fits_on", lambda device, size: False)
    if reason == "host wait":
        interrupt_steps(monkeypatch, lambda loss: loss.item())
    if reason == "capture failed":
        monkeypatch.setattr(graphs, "capture", failing)
    compare("pi", **{"backbone": Counting(3, 4, 3)} if reason == "Python code" else {})
    (note,) = [line for line in capsys.readouterr().err.splitlines() if "No CUDA graph" in line]
    assert reason in note and not graphs.replays


@pytest.mark.parametrize(
    ("capability", "given", "expected"),
    [
        ((8, 0), {}, "bfloat16"),
        ((7, 5), {}, "float32"),
        ((9, 0), {"device": "cpu"}, "float32"),
        ((9, 0), {"preset": "paper"}, "float32"),
        ((9, 0), {"backbone": "custom"}, "float32"),
        ((9, 0), {"precision": "float32"}, "float32"),
    ],
)
def test_bfloat16_is_the_default_where_it_is_safe(monkeypatch, capability, given, expected):
    monkeypatch.setattr(machine, "devices", lambda: ["cpu", "cuda:0"])
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda device: capability)
    settings, data = (
        parse_request({"method": "foc"} | given),
        described(),
    )
    assert settings.completed(Source.GENERATED, data).precision == expected


def test_the_metrics_name_every_backend_that_auto_chose(quick, tmp_path, monkeypatch):
    def by_loss(backend, call):
        is_auto = backend == "auto"
        return backend if not is_auto else "cpu" if call.kind == "classification" else "reference"

    monkeypatch.setattr(backends, "choose", by_loss)
    assert quick("foc", tmp_path, **SHORT)["backend"] == "cpu+reference"
