"""Whole runs, through the public function."""

import json
import shutil

import numpy as np
import pytest
import torch
from sklearn.metrics import accuracy_score, f1_score

import fuzzykernels as fk
from fuzzykernels.errors import UserError
from fuzzykernels.train import train
from fuzzykernels.trainer.methods import METHODS
from fuzzykernels.trainer.methods.supervised import Supervised
from fuzzykernels.trainer.run_folder import RunFolder


@pytest.fixture(scope="module", params=METHODS)
def finished(request, quick, tmp_path_factory):
    out = tmp_path_factory.mktemp(request.param)
    epochs = 25 if request.param == "temporal-ensembling" else 2  # Its epoch is one step here.
    return out, quick(request.param, out, epochs=epochs)


def test_method_learns_and_its_metrics_follow_from_its_predictions(finished, read_csv):
    out, metrics = finished
    assert metrics == json.loads((out / "metrics.json").read_text())
    assert (metrics["format"], metrics["split"]) == (1, "unlabeled")
    has_fused_loss = metrics["method"] not in ("supervised", "scan")
    assert metrics["backend"] == fk.available_backends("cpu")[0 if has_fused_loss else -1]
    rows = [row for row in read_csv(out / "predictions.csv") if row["split"] == "unlabeled"]
    pair = [row["label"] for row in rows], [row["predicted"] for row in rows]
    assert metrics["accuracy"] == pytest.approx(100 * accuracy_score(*pair))
    assert metrics["macro_f1"] == pytest.approx(100 * f1_score(*pair, average="macro"))
    assert metrics["macro_f1"] > 90


def test_run_folder_holds_what_the_manual_says(finished, squares, read_csv):
    out, metrics = finished
    names = "history.csv metrics.json predictions.csv probabilities.csv record.json report.html"
    names += " settings.json"
    assert sorted(path.name for path in out.iterdir()) == [*names.split(), "weights.safetensors"]
    rows = read_csv(out / "predictions.csv")
    assert {squares / row["image"] for row in rows} == set(squares.rglob("*.png"))
    assert {row["label"] for row in rows} == {"'=red", "green, pale", "blé"}
    columns = ["image", "split", "label", "predicted", "confidence"]
    if metrics["method"].startswith("foc"):
        columns += ["cluster", "cluster_confidence"]
        used = {row["cluster"] for row in rows if row["split"] == "unlabeled"}
        assert metrics["overcluster"]["clusters_used"] == len(used)
    assert list(rows[0]) == [*columns, "novelty"]
    history = read_csv(out / "history.csv")
    assert [int(row["epoch"]) for row in history] == list(range(1, len(history) + 1))
    if metrics["method"] == "temporal-ensembling":
        lowest = min(history, key=lambda row: float(row["loss"]))
        assert metrics["lowest_loss"]["epoch"] == int(lowest["epoch"])


def test_finished_run_is_never_overwritten(finished, squares):
    out, metrics = finished
    before = {path: path.read_bytes() for path in out.iterdir()}
    with pytest.raises(UserError, match="holds a finished run"):
        train(metrics["method"], squares, out)
    assert train(metrics["method"], squares, out, resume=True) == metrics
    assert {path: path.read_bytes() for path in out.iterdir()} == before


def test_classes_of_scored_images_steer_nothing(quick, squares, tmp_path):
    wrong = shutil.copytree(squares, tmp_path / "wrong")
    for path in (wrong / "unlabeled" / "=red").iterdir():
        path.rename(wrong / "unlabeled" / "blé" / path.name)
    right_metrics = quick("foc", tmp_path / "a", epochs=1)
    wrong_metrics = quick("foc", tmp_path / "b", wrong, epochs=1)
    assert (
        RunFolder(tmp_path / "a").weights.read_bytes()
        == RunFolder(tmp_path / "b").weights.read_bytes()
    )
    assert wrong_metrics["accuracy"] < right_metrics["accuracy"]


def test_seed_decides_the_run_and_the_callers_generator_is_left_alone(quick, tmp_path):
    before = torch.get_rng_state()
    for seed in np.arange(2):
        quick("temporal-ensembling", tmp_path / str(seed), seed=seed, average="logits")
    assert torch.equal(torch.get_rng_state(), before)
    first, second = (RunFolder(tmp_path / seed).weights.read_bytes() for seed in "01")
    assert first != second


def test_non_finite_loss_stops_the_run_and_keeps_the_checkpoint(quick, tmp_path, monkeypatch):
    healthy = Supervised.loss

    def diverging(self, forward, batch, epoch, step):
        scale = float("nan") if epoch.in_run else 1
        return {"loss": healthy(self, forward, batch, epoch, step)["loss"] * scale}

    with monkeypatch.context() as patch:
        patch.setattr(Supervised, "loss", diverging)
        with pytest.raises(UserError, match="diverged in epoch 2"):
            quick("supervised", tmp_path)
    assert not (tmp_path / "metrics.json").exists()
    assert quick("supervised", tmp_path, resume=True)["accuracy"] > 90


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"epochs": 0}, "--epochs is 0"),
        ({"epochs": "3"}, "must be of type int"),
        ({"epoch": 3}, "unknown settings epoch"),
        ({"augmentation": "flip"}, "choose from none, upright"),
        ({"average": "logits"}, "--average is for temporal-ensembling, not foc"),
        ({"finetune": True}, "small-cnn trains from scratch"),
        ({"pretrained": True}, "small-cnn has no pretrained weights"),
        ({"max_unlabeled": 1}, "--max-unlabeled is 1"),
        ({"learning_rate": float("nan")}, "--learning-rate is nan"),
        ({"labeled": 999}, "--labeled is 999"),
        ({"device": "tpu"}, "--device is 'tpu'"),
        ({"backend": "fast"}, "--backend is 'fast'"),
        ({"backbone": "resnet7"}, "unknown backbone 'resnet7'"),
        ({"data": "syn-ce"}, "neither a folder nor"),
        ({"data": "syn-ce-real"}, "--image-size is for folders"),
    ],
)
def test_mistake_is_named_before_anything_is_written(quick, tmp_path, settings, message):
    with pytest.raises(UserError, match=message):
        quick("foc", tmp_path / "run", **settings)
    assert not (tmp_path / "run").exists()


def test_folder_with_other_files_is_refused(quick, tmp_path):
    (tmp_path / "history.csv").write_text("mine")
    with pytest.raises(UserError, match="not an empty folder"):
        quick("foc", tmp_path, resume=True)
    assert (tmp_path / "history.csv").read_text() == "mine"
