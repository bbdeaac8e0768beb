"""Damaged files, runs that overlap or stop at a bad moment, and steps that are too large."""

import json
import os
import shutil

import pytest
import torch

from fuzzykernels import machine
from fuzzykernels.cli import main
from fuzzykernels.errors import UserError
from fuzzykernels.report import report
from fuzzykernels.train import predict, train
from fuzzykernels.trainer import assemble
from fuzzykernels.trainer.methods.supervised import Supervised
from fuzzykernels.trainer.run_folder import RunFolder


@pytest.fixture(scope="module")
def originals(quick, tmp_path_factory):
    """A finished run, and the same one before it had written its metrics."""
    root, finish = tmp_path_factory.mktemp("originals"), RunFolder.finish

    def copy_and_finish(folder, metrics):
        shutil.copytree(folder.path, root / "stopped")
        finish(folder, metrics)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(RunFolder, "finish", copy_and_finish)
        quick("foc-light", root / "finished", precision="bfloat16", steps=3)
    return root


@pytest.fixture
def finished(originals, tmp_path):
    return RunFolder(shutil.copytree(originals / "finished", tmp_path / "finished"))


@pytest.fixture
def stopped(originals, tmp_path):
    return RunFolder(shutil.copytree(originals / "stopped", tmp_path / "stopped"))


def second_half(byte):
    return lambda content: content[: len(content) // 2].ljust(len(content), byte)


def changed(old, new):
    def change(content):
        assert old in content
        return content.replace(old, new, 1)

    return change


@pytest.mark.parametrize(
    "damage",
    [
        second_half(b"\0"),
        second_half(b"\xff"),
        lambda content: content[:-1] + bytes([content[-1] ^ 1]),
        lambda content: b"",
        changed(b"F32", b"I32"),
        changed(b"heads.bias", b"heads.bios"),
        changed(b"cluster", b"clusder"),
        changed(b"fuzzykernels", b"fuzzykernals"),
    ],
)
def test_damaged_tensors_are_refused(finished, stopped, squares, quick, tmp_path, damage):
    for path in (finished.weights, stopped.checkpoint):
        path.write_bytes(damage(path.read_bytes()))
    for use in (
        lambda: predict(finished.path, squares),
        lambda: report(finished.path),
        lambda: quick("foc-light", tmp_path / "next", start_from=finished.path),
        lambda: train("foc-light", squares, stopped.path, resume=True),
    ):
        with pytest.raises(UserError, match=r"\.safetensors is damaged"):
            use()


def without_each(content):
    """Copies of nested JSON, each with one value null or one key gone."""
    for key, value in content.items():
        if value is not None:
            yield key, content | {key: None}
            yield key, {name: each for name, each in content.items() if name != key}
        if isinstance(value, dict):
            yield from ((inner, content | {key: each}) for inner, each in without_each(value))


@pytest.mark.parametrize(
    ("name", "needed"),
    [
        ("settings", {"format", "data", "fingerprint", "settings", "method", "epochs", "clusters"}),
        ("metrics", {"method", "backend", "seconds", "split", "macro_f1"}),
    ],
)
def test_json_with_a_hole_is_read_or_called_damaged(finished, name, needed):
    path, refused = getattr(finished, name), []
    for key, content in without_each(json.loads(path.read_text())):
        path.write_text(json.dumps(content))
        try:
            getattr(finished, f"read_{name}")()
        except UserError as error:
            assert f"{name}.json is damaged" in str(error)
            refused.append(key)
    assert {key for key in refused if refused.count(key) == 2} >= needed


def test_a_damaged_history_is_named(finished):
    finished.history.write_text(finished.history.read_text().replace("main,", "main,x"))
    with pytest.raises(UserError, match=r"history\.csv is damaged"):
        report(finished.path)


def test_a_run_that_finishes_while_another_starts_stays(stopped, squares, monkeypatch):
    initial_state, written = assemble.initial_state, {}

    def overtaken(*arguments):
        monkeypatch.undo()
        train("foc-light", squares, stopped.path, resume=True)
        written.update({path: path.stat().st_mtime_ns for path in stopped.path.iterdir()})
        return initial_state(*arguments)

    monkeypatch.setattr(assemble, "initial_state", overtaken)
    assert train("foc-light", squares, stopped.path, resume=True) == stopped.read_metrics()
    assert {path: path.stat().st_mtime_ns for path in stopped.path.iterdir()} == written


def test_resuming_writes_a_missing_report(finished, squares):
    expected = finished.report.read_bytes()
    finished.report.unlink()
    train("foc-light", squares, finished.path, resume=True)
    assert finished.report.read_bytes() == expected


@pytest.mark.parametrize("precision", ["float32", "float16"])
def test_the_precision_may_change_on_resuming(stopped, squares, precision):
    for name in ("checkpoint.safetensors.0123abcd.partial", "not ours.partial"):
        (stopped.path / name).touch()
    metrics = train("foc-light", squares, stopped.path, resume=True, precision=precision)
    assert metrics["backend"] == "cpu"  # of the steps before the checkpoint
    assert [path.stem for path in stopped.path.glob("*.partial")] == ["not ours"]


def test_a_folder_whose_name_is_not_utf_8(squares, tmp_path, capfd):
    out = tmp_path / os.fsdecode(b"caf\xe9")
    flags = "--backbone small-cnn --image-size 8 --epochs 1 --steps 2 --device cpu"
    assert main(["train", "foc", str(squares), "--out", str(out), *flags.split()]) == 0
    assert len(predict(out, squares)["image"]) == 51 and (out / "report.html").exists()


@pytest.mark.parametrize(
    "settings", [{"batch_size": 65_536, "image_size": 32}, {"image_size": 256}]
)
def test_a_step_that_cannot_fit_is_refused_at_once(quick, tmp_path, monkeypatch, settings):
    monkeypatch.setattr(machine, "memory", lambda device: 10**9)
    with pytest.raises(UserError, match=r"needs over .* GB.*--batch-size or --image-size"):
        quick("foc", tmp_path / "run", **settings)
    assert not (tmp_path / "run").exists()


def test_running_out_of_memory_leaves_the_folder_free(quick, tmp_path, monkeypatch):
    monkeypatch.setattr(Supervised, "loss", lambda *_: torch.empty(2**58))
    with pytest.raises(UserError, match=r"out of memory.*--batch-size"):
        quick("supervised", tmp_path, tensorboard=True)
    assert quick("foc-light", tmp_path, epochs=1, steps=1)["method"] == "foc-light"
