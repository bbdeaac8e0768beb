"""Scores and probabilities where labels are too few to set any aside."""

import time
from types import SimpleNamespace

import numpy as np
import pytest
import torch

from fuzzykernels import progress
from fuzzykernels.cli import main
from fuzzykernels.scores import calibration_error, fit_temperature, with_intervals
from fuzzykernels.train import train
from fuzzykernels.trainer import loop


def noise(folder, labels):
    np.save(folder / "x.npy", np.random.RandomState(0).randn(80, 40))
    rows = "".join(f"{number},{label}\n" for number, label in enumerate(labels))
    (folder / "y.csv").write_text("image,label\n" + rows)
    return folder / "x.npy", folder / "y.csv"


def test_every_label_trains_and_the_score_has_seen_none(tmp_path, read_csv, capsys, monkeypatch):
    monkeypatch.setattr("fuzzykernels.trainer.settings._HIDDEN", 96)
    data, labels = noise(tmp_path, "ab" * 15 + "c")
    flags = ["--labels", str(labels), "--out", str(tmp_path / "run"), "--epochs", "4"]
    assert main(["train", "foc", str(data), *flags]) == 0
    metrics = train("foc", data, tmp_path / "run", resume=True)
    rows = [row for row in read_csv(tmp_path / "run" / "predictions.csv") if row["label"]]
    assert len(rows) == 31 and all(row["split"] == "train" for row in rows)
    assert all(row["predicted"] == row["label"] for row in rows)
    held = read_csv(tmp_path / "run" / "cross-validation.csv")
    hits = 100 * np.mean([row["predicted"] == row["label"] for row in held])
    assert (metrics["split"], metrics["images"]) == ("cross-validation", 30)
    assert metrics["accuracy"] == pytest.approx(hits) and hits < 75  # The labels are noise.
    assert "nothing of c" in metrics["warnings"][0] and "only 30 images" in metrics["warnings"][1]
    lines = capsys.readouterr().out.splitlines()
    assert all(" to " in line and "30 images" in line for line in lines if "macro-F1" in line)


def test_one_label_a_class_trains_with_no_score(tmp_path):
    data, labels = noise(tmp_path, "abc")
    metrics = train("label-propagation", data, tmp_path / "run", labels=labels, epochs=1)
    assert metrics["accuracy"] is None and "no label can be held out" in metrics["warnings"][0]


def test_a_temperature_undoes_overconfidence():
    torch.manual_seed(0)
    logits = 2 * torch.randn(4000, 5)
    truth = torch.multinomial(logits.softmax(1), 1)[:, 0]
    temperature = fit_temperature(3 * logits, torch.eye(5)[truth])
    assert temperature == pytest.approx(3, rel=0.07)
    before, after = (
        calibration_error((3 * logits / t).softmax(1), truth) for t in (1, temperature)
    )
    assert after < 0.03 and before > 0.15


@pytest.mark.parametrize("images", [20, 300])
def test_intervals_cover_the_true_score(images):
    random, covered = np.random.RandomState(0), []
    for _ in range(60):
        truth = np.arange(images) % 4
        predicted = np.where(random.rand(images) < 0.85, truth, (truth + 1) % 4)
        intervals = with_intervals(torch.tensor(truth), torch.tensor(predicted))["intervals"]
        covered.append([low <= 85 <= high for low, high in intervals.values()])
        assert all(high - low < 250 / images**0.5 for low, high in intervals.values())
    assert np.mean(covered, 0).min() > 0.85


def test_piped_progress_gives_the_time_left(monkeypatch, capsys):
    monkeypatch.setattr(progress.time, "monotonic", iter(range(0, 10**4, 60)).__next__)
    list(progress.Progress().track(range(11), "Caching", 11))
    assert "Caching: 1 of 11, about 10 min left" in capsys.readouterr().err


def test_an_hour_of_caching_is_not_charged_to_the_epochs(tmp_path, monkeypatch, capsys, read_csv):
    hours, cache = [], loop.CachedFeatures.__init__
    clock = SimpleNamespace(perf_counter=lambda: time.perf_counter() + 3600 * len(hours))
    monkeypatch.setattr(loop, "time", clock)
    monkeypatch.setattr(loop.CachedFeatures, "__init__", lambda *a: hours.append(1) or cache(*a))
    data, labels = noise(tmp_path, "ab" * 15)
    train("supervised", data, tmp_path / "run", labels=labels, epochs=3, steps=1)
    assert hours and "min left" not in capsys.readouterr().err
    assert max(float(row["seconds"]) for row in read_csv(tmp_path / "run/history.csv")) < 3600


def test_a_few_hits_do_not_make_a_model_certain():
    targets = torch.eye(2).repeat(4, 1)
    assert fit_temperature(20 * targets, targets) > 1.5
