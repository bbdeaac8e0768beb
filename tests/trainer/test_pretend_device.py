"""Every command with ``--device cuda``, on a pretend GPU. steps/test_replay.py has every method."""

import pytest
import timm
import torch
from idx_files import write_idx
from simulated_votes import simulate
from timm.models._hub import save_for_hf
from trainer.pretend_device import pretend_gpu
from trainer.replay_cases import SHORT

from fuzzykernels.bench import timing
from fuzzykernels.bench.training import recipes
from fuzzykernels.cli import main
from fuzzykernels.graph import neighbours
from fuzzykernels.trainer import results
from fuzzykernels.trainer.methods.supervised import Supervised
from fuzzykernels.trainer.run_folder import RunFolder
from fuzzykernels.votes import consensus

BRIEF = "--epochs 1 --steps 5 --batch-size 9"


@pytest.fixture(scope="module")
def inputs(tmp_path_factory, squares):
    folder = tmp_path_factory.mktemp("inputs")
    save_for_hf(timm.create_model("test_resnet"), folder / "model", safe_serialization=True)
    (folder / "short.toml").write_text("steps = 5\nbatch-size = 9")
    crowd = simulate(folder, images=60)
    return {
        "squares": f"{squares} --backbone small-cnn --image-size 8",
        "pretrained": f"{squares} --backbone local-dir:{folder / 'model'} --image-size 16",
        "votes": f"{crowd.data} --labels {crowd.file}",
        "unlabelled": crowd.data,
        "bars": write_idx(folder / "bars"),
        "short": f"--config {folder / 'short.toml'}",
    }


@pytest.fixture
def graphs(monkeypatch):
    with pretend_gpu(monkeypatch) as graphs:
        yield graphs


@pytest.fixture
def run(inputs, graphs, tmp_path, monkeypatch, capsys):
    """A command on the pretend GPU. Returns its log."""
    monkeypatch.chdir(tmp_path)
    # These only repeat the host's own work, in many small operations that the mode slows down.
    monkeypatch.setattr(torch.optim.LBFGS, "step", lambda solver, loss: loss())
    monkeypatch.setattr(results, "_FOLDS", 2)
    monkeypatch.setattr(consensus, "_FOLDS", 2)

    def command(line):
        assert main([*line.format(**inputs).split(), "--device", "cuda"]) == 0
        return capsys.readouterr().err

    return command


@pytest.mark.parametrize(
    "arguments",
    [
        "foc {pretrained}",
        "fixmatch {pretrained} --finetune",
        "temporal-ensembling {votes} --soft-labels",
        "supervised {squares} --labeled 9 --selection typical",
        "foc {unlabelled} --clusters 4",
    ],
)
def test_train(run, graphs, tmp_path, arguments):
    assert "No CUDA graph" not in run(f"train {arguments} {BRIEF} --out run")
    assert graphs.replays and RunFolder(tmp_path / "run").read_metrics()["device"] == "cuda:0"


def test_a_run_resumes_predicts_and_starts_another(run, tmp_path, squares, monkeypatch, read_csv):
    def interrupt(*_):
        raise SystemExit

    command = f"train mean-teacher {{squares}} {BRIEF} --out run --resume"
    with monkeypatch.context() as patch, pytest.raises(SystemExit):
        patch.setattr(RunFolder, "finish", interrupt)
        run(command)
    assert "Resuming after epoch 1" in run(command)
    run(f"predict run {squares} --out new.csv --probabilities --embeddings new.npy")
    assert len(read_csv(tmp_path / "new.csv")) == 51
    assert "No CUDA graph" not in run(f"train pi {{squares}} {BRIEF} --start-from run --out next")


@pytest.mark.parametrize("data", ["squares", "pretrained"])
def test_images_and_features_that_do_not_fit_train_eagerly(run, monkeypatch, data):
    monkeypatch.setattr(torch.cuda, "mem_get_info", lambda device: (0, 0))
    assert "too many to keep on the GPU" in run(f"train fixmatch {{{data}}} {BRIEF} --out run")


@pytest.mark.parametrize(
    ("command", "searches"),
    [
        ("audit {pretrained}", True),
        ("audit {squares}", True),
        ("select {votes} --budget 4", True),
        ("select {pretrained} --budget 4", False),
    ],
)
def test_audit_and_select_search_on_the_gpu(run, tmp_path, monkeypatch, command, searches):
    nearest, devices = neighbours.nearest, set()

    def watched(points, count):
        devices.add(points.device.type)
        return nearest(points, count)

    monkeypatch.setattr(neighbours, "nearest", watched)
    run(f"{command} --out out")
    assert (tmp_path / "out").exists() and devices == ({"cuda"} if searches else set())


def test_study(run, monkeypatch, tmp_path):
    monkeypatch.setattr("fuzzykernels.studies.estimate._SECONDS", 1e-9)
    monkeypatch.setattr("fuzzykernels.studies.estimate._GPU_STEPS", 5)
    log = run("study epochs --data {bars} --labeled 6 --epochs 2 --seeds 0 {short} --out study")
    assert "device cuda:0" in log and "No CUDA graph" not in log
    assert (tmp_path / "study" / "epochs.md").is_file()


def once_each(steps, *_):
    for step in steps.values():
        step()
    return dict.fromkeys(steps, timing.Timing(1, 1, 1))


@pytest.mark.parametrize("suite", ["losses", "training"])
def test_bench(run, graphs, monkeypatch, suite):
    monkeypatch.setattr(recipes, "_STEPS", 4)
    monkeypatch.setattr(timing, "interleaved", once_each)
    monkeypatch.setattr(timing, "measure_roofline", lambda *_: timing.Roofline(1, 1, 1))
    monkeypatch.setattr(timing, "peak_bytes", lambda *_: 1)
    monkeypatch.setattr(timing, "Replay", graphs.capture)
    run(f"bench --quick --suite {suite}")
    assert graphs.replays


def plant(monkeypatch, fault):
    """``supervised`` with its loss passed through ``fault``."""
    loss = Supervised.loss

    def faulty(*arguments):
        terms = loss(*arguments)
        return terms | {"loss": fault(terms["loss"]).sum()}

    monkeypatch.setattr(Supervised, "loss", faulty)


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        (lambda loss: loss * torch.ones(2), "found cuda:0 and cpu"),
        (lambda loss: torch.ones(2)[loss.new_zeros(1, dtype=torch.long)], "found cuda:0 and cpu"),
        (lambda loss: loss * loss.detach().numpy().item(), "to numpy"),
        (
            lambda loss: loss * torch.rand(2, device="cuda", generator=torch.Generator()),
            "generator",
        ),
    ],
    ids=["a tensor on the CPU", "an index on the GPU", "numpy", "a generator of the CPU"],
)
def test_a_planted_fault_stops_the_run(graphs, quick, tmp_path, monkeypatch, fault, message):
    plant(monkeypatch, fault)
    with pytest.raises((RuntimeError, TypeError), match=message):
        quick("supervised", tmp_path, device="cuda", **SHORT)


@pytest.mark.parametrize(
    ("wait", "message"),
    [
        (lambda ones: ones.sum().item(), "item makes the host wait"),
        (lambda ones: ones.tolist(), "tolist makes the host wait"),
        (lambda ones: ones.cpu(), "cpu makes the host wait"),
        (lambda ones: torch.rand(2).to(ones.device), "to makes the host wait"),
        (lambda ones: ones.new_tensor([1.0]), "new_tensor makes the host wait"),
        (lambda ones: ones[torch.arange(1)], "makes the host wait"),
        (lambda ones: ones[ones > 0], "depends on the data"),
        (lambda ones: ones.long().bincount(), "depends on the data"),
    ],
    ids=range(8),
)
def test_a_capture_refuses_to_wait_for_the_gpu(graphs, wait, message):
    ones = torch.ones(2, device="cuda")
    wait(ones)
    with pytest.raises(RuntimeError, match=message):
        graphs.capture(lambda: wait(ones))
