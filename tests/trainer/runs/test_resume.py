import errno
import os
import shutil
import signal
import subprocess
import sys

import pytest

from fuzzykernels.errors import UserError
from fuzzykernels.train import train
from fuzzykernels.trainer import loop
from fuzzykernels.trainer.run_folder import RunFolder
from fuzzykernels.trainer.steps.state import State


@pytest.fixture
def interrupt(quick, monkeypatch):
    """Start a run, and press Ctrl-C once it has saved ``after`` epochs."""
    save = State.save

    def run(method, out, after, **settings):
        def save_and_stop(state, path):
            save(state, path)
            if len(state.history) == after:
                raise KeyboardInterrupt

        with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
            patch.setattr(loop, "_CHECKPOINT_SECONDS", 0)
            patch.setattr(State, "save", save_and_stop)
            quick(method, out, **settings)

    return run


@pytest.mark.parametrize(
    ("method", "stops", "settings"),
    [
        (
            "foc",
            (1, 3),
            {"warm_up": True, "neighbours": 2},
        ),  # before the frozen phase, and inside the main one
        ("foc-light", (1,), {"precision": "float16"}),
        ("temporal-ensembling", (3, 6), {"epochs": 6, "backbone": "study-cnn"}),
    ],
)
def test_resumed_run_equals_one_left_alone(
    quick, interrupt, squares, tmp_path, read_csv, method, stops, settings
):
    whole, resumed = RunFolder(tmp_path / "whole"), RunFolder(tmp_path / "resumed")
    expected = quick(method, whole.path, **settings)
    for after in stops:
        interrupt(method, resumed.path, after, resume=True, **settings)
    metrics = train(method, squares, resumed.path, resume=True)  # The stored settings suffice.
    assert metrics | {"seconds": 0} == expected | {"seconds": 0}
    assert resumed.weights.read_bytes() == whole.weights.read_bytes()
    losses = [[row["loss"] for row in read_csv(run.history)] for run in (whole, resumed)]
    assert losses[0] == losses[1]


def test_resume_refuses_what_would_mix_two_runs(quick, interrupt, squares, tmp_path):
    out, method = tmp_path / "run", "temporal-ensembling"
    interrupt(method, out, after=1)
    with pytest.raises(UserError, match="add --resume"):
        quick(method, out)
    with pytest.raises(UserError, match=r"--epochs is 5, but .* started with 2"):
        quick(method, out, epochs=5, resume=True)
    changed = shutil.copytree(squares, tmp_path / "changed")
    next(changed.glob("train/*/*.png")).unlink()
    with pytest.raises(UserError, match="is not the data"):
        quick(method, out, changed, resume=True)
    relabelled = shutil.copytree(squares, tmp_path / "relabelled")
    image = next(relabelled.glob("val/=red/*.png"))
    image.rename(relabelled / "val" / "blé" / image.name)
    with pytest.raises(UserError, match="is not the data"):
        quick(method, out, relabelled, resume=True)
    checkpoint = RunFolder(out).checkpoint
    checkpoint.write_bytes(checkpoint.read_bytes()[:-9])
    with pytest.raises(UserError, match=r"checkpoint\.safetensors is damaged"):
        quick(method, out, resume=True)


def test_a_full_disk_leaves_the_last_checkpoint_whole(quick, interrupt, tmp_path, monkeypatch):
    interrupt("foc-light", tmp_path, after=1)
    before = RunFolder(tmp_path).checkpoint.read_bytes()

    def full(descriptor):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    with monkeypatch.context() as patch, pytest.raises(OSError, match=r"No space.*checkpoint"):
        patch.setattr(os, "fsync", full)
        quick("foc-light", tmp_path, resume=True)
    assert RunFolder(tmp_path).checkpoint.read_bytes() == before
    assert not list(tmp_path.glob("*.partial"))
    assert quick("foc-light", tmp_path, resume=True)["macro_f1"] > 90


def test_a_run_that_is_still_going_cannot_be_resumed(quick, interrupt, tmp_path):
    interrupt("foc-light", tmp_path, after=1)
    with RunFolder(tmp_path).claimed(), pytest.raises(UserError, match="another process"):
        quick("foc-light", tmp_path, resume=True)


@pytest.mark.spawns
def test_signals_stop_a_run_and_change_nothing(squares, tmp_path):
    def start(out):
        flags = "--backbone small-cnn --image-size 8 --epochs 12 --device cpu --resume"
        command = [sys.executable, "-m", "fuzzykernels", "train", "foc", squares, "--out", out]
        return subprocess.Popen([*command, *flags.split()], stderr=subprocess.PIPE, text=True)

    for stop in (signal.SIGTERM, signal.SIGKILL):
        with start(tmp_path / "stopped") as child:
            next(line for line in child.stderr if " loss " in line)
            child.send_signal(stop)
            rest = child.stderr.read()
        if stop == signal.SIGTERM:
            assert child.returncode == 143 and "--resume" in rest and "Traceback" not in rest
    assert not (tmp_path / "stopped" / "metrics.json").exists()
    for name in ("stopped", "whole"):
        with start(tmp_path / name) as child:
            child.communicate()
    stopped, whole = (RunFolder(tmp_path / name).predictions for name in ("stopped", "whole"))
    assert stopped.read_bytes() == whole.read_bytes()
