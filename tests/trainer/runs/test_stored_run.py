"""Runs on ``squares`` that every release must open. Never rewrite them.

``run_format_1`` is finished, ``stopped_format_1`` has a checkpoint from its second phase, and
``stopped_ensemble_format_1`` one of temporal ensembling. ``decisions_format_1.json`` is a review of
the finished one. ``rounds_without_record`` has two runs of commit 06c612b on simulated votes, each
with a review and the label file that it gave.
"""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from simulated_votes import simulate

from fuzzykernels.report import report, review
from fuzzykernels.train import predict, train
from fuzzykernels.trainer.network import Architecture, Network
from fuzzykernels.trainer.run_folder import RunFolder

STORED = RunFolder(Path(__file__).with_name("run_format_1"))


def test_stored_weights_alone_reproduce_the_stored_predictions(squares, read_csv):
    stored = sorted(read_csv(STORED.predictions), key=lambda row: row["image"])
    columns = predict(STORED.path, squares)
    order = sorted(range(len(stored)), key=columns["image"].__getitem__)
    for row, position in zip(stored, order, strict=True):
        assert columns["predicted"][position] == row["predicted"].removeprefix("'")
        assert columns["cluster"][position] == int(row["cluster"])
        assert columns["confidence"][position] == pytest.approx(float(row["confidence"]), abs=1e-4)


def test_stored_settings_and_fingerprint_are_still_understood(squares, tmp_path):
    out = shutil.copytree(STORED.path, tmp_path / "run")
    assert train("foc", squares, out, resume=True) == json.loads(STORED.metrics.read_text())


def test_a_stored_checkpoint_still_resumes(squares, tmp_path, capsys):
    out = shutil.copytree(Path(__file__).with_name("stopped_format_1"), tmp_path / "run")
    assert train("foc", squares, out, resume=True)["macro_f1"] > 90
    assert "Resuming after epoch 2" in capsys.readouterr().err


def test_a_stored_ensemble_resumes_with_its_own_recipe(squares, tmp_path, read_csv):
    out = shutil.copytree(Path(__file__).with_name("stopped_ensemble_format_1"), tmp_path / "run")
    stored = read_csv(out / "history.csv")
    assert train("temporal-ensembling", squares, out, resume=True)["macro_f1"] > 90
    history = read_csv(out / "history.csv")
    assert [row["loss"] for row in history[: len(stored)]] == [row["loss"] for row in stored]
    assert [float(row["unsupervised_weight"]) for row in history[4:]] == [30] * 8
    assert float(history[6]["consistency"]) > 0  # A lost ensemble would have no targets yet.


def test_a_stored_review_still_applies(squares, tmp_path, read_csv):
    run = shutil.copytree(STORED.path, tmp_path / "run")
    decisions = Path(__file__).with_name("decisions_format_1.json")
    assert json.loads(decisions.read_text())["run"] in report(run, data=squares).read_text("utf-8")
    result = review(run, decisions, tmp_path / "out.csv", data=squares)
    assert result["consistency"]["overall"] == 75
    kept, struck = (read_csv(tmp_path / "out.csv")[row] for row in (49, 50))
    assert (kept["label"], kept["cluster_name"], struck["label"]) == ("new", "pale", "")


def test_the_names_of_a_timm_networks_weights_stay():
    seen = {"image_shape": [3, 8, 8], "mean": [0.0] * 3, "deviation": [1.0] * 3, "all_stages": True}
    heads = {"classes": ["a", "b"], "normal_heads": 1, "clusters": 0, "cluster_heads": 0}
    described = Architecture(backbone="test_resnet", augmentation="none", hidden=4, **seen, **heads)
    shapes = {name: tuple(each.shape) for name, each in Network(described).state_dict().items()}
    assert "backbone.model.conv1.0.weight" in shapes
    assert (shapes["hidden.1.weight"][0], shapes["heads.weight"]) == (4, (2, 4))
    assert shapes["hidden.0.running_mean"] == (368,)


def test_a_stored_run_keeps_its_way_of_reading_images(squares, tmp_path):
    images = shutil.copytree(squares, tmp_path / "images")
    Image.new("RGB", (8, 8)).save(images / "unlabeled" / "was skipped.webp")
    assert report(shutil.copytree(STORED.path, tmp_path / "run"), data=images).exists()
    (new := tmp_path / "new").mkdir()
    Image.fromarray(np.full((8, 8), 257 * 30, np.uint16)).save(new / "a.png")
    Image.fromarray(np.full((8, 8), 257 * 40, np.uint16)).save(new / "b.png")
    Image.new("L", (8, 8), 30).save(new / "c.png")
    deep, _, plain = predict(STORED.path, new)["confidence"]
    assert deep == pytest.approx(plain, abs=1e-6)


@pytest.fixture
def rounds(tmp_path, monkeypatch):
    simulate(tmp_path, 160)
    shutil.copytree(Path(__file__).with_name("rounds_without_record"), tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize("run", ["first", "second"])
def test_rounds_with_no_record_open_whole_after_images_are_added(rounds, read_csv, run):
    np.save("x.npy", np.concatenate([np.load("x.npy"), np.eye(12)]))
    images = json.loads(Path(run, "metrics.json").read_text())["images"]
    assert f"They rest on {images} images" in report(run).read_text("utf-8")
    review(run, f"{run}/decisions.json", "now.csv")
    for now, then in zip(
        read_csv(Path("now.csv")), read_csv(Path(run, "reviewed.csv")), strict=True
    ):
        is_taken_off = now["struck"] and then["source"] == "cluster"
        assert is_taken_off or (now["label"], now["source"]) == (then["label"], then["source"])
        assert (
            json.loads(now["people_voted"] or "{}").items()
            >= json.loads(then["people_voted"] or "{}").items()
        )


def test_what_rounds_with_no_record_have_learnt_is_not_scored(rounds, read_csv, monkeypatch):
    monkeypatch.setattr("fuzzykernels.trainer.settings._HIDDEN", 16)
    small = {"epochs": 1, "steps": 1, "scoring": "hold-out"}
    train("supervised", "x.npy", "third", labels="votes.csv", start_from="second", **small)
    splits = [read_csv(Path(run, "predictions.csv")) for run in ("first", "second", "third")]
    held = [rows[:2] for rows in zip(*splits, strict=True) if rows[2]["split"] == "holdout"]
    assert held and all(row["split"] != "train" for rows in held for row in rows)
    assert (
        train("supervised", "x.npy", "fourth", labels="second/reviewed.csv", **small)["split"]
        is None
    )
