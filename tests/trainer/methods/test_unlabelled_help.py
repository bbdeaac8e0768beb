"""Each semi-supervised method gains from unlabelled data, and loses that without its term."""

import numpy as np
import pytest
import torch
from PIL import Image

from fuzzykernels.features.cached import Table
from fuzzykernels.report.page import run_page
from fuzzykernels.train import train
from fuzzykernels.trainer import results
from fuzzykernels.trainer.methods import iic, label_propagation, scan

TRUTH = np.arange(300) % 3
NO_WEIGHT = {"unsupervised_weight": 0}
SWITCHED_OFF = {
    "temporal-ensembling": NO_WEIGHT,
    "pi": NO_WEIGHT,
    "mean-teacher": NO_WEIGHT,
    "pseudo-label": NO_WEIGHT,
    "fixmatch": NO_WEIGHT,
    "label-propagation": {},
    "iic": {},
    "scan": {},
}


@pytest.fixture
def accuracy(tmp_path, monkeypatch, read_csv, method):
    """On three clouds in noise, or for a graph three curves. Each has a label for two points."""
    random = np.random.RandomState(3)
    points = 0.6 * random.randn(3, 48)[TRUTH] + random.randn(300, 48)
    if method == "label-propagation":
        points = np.cos(np.c_[np.linspace(0, 6, 300), 3 * np.eye(3)[TRUTH]] @ random.randn(4, 48))
    np.save(tmp_path / "x.npy", points)
    (tmp_path / "y.csv").write_text("image,label\n" + "".join(f"{n},c{n % 3}\n" for n in range(6)))
    monkeypatch.setattr(results, "cross_validate", lambda *arguments: None)
    monkeypatch.setattr(run_page, "write_report", lambda *arguments: None)
    draw = Table.draw
    if method != "label-propagation":  # Noise stands in for augmentation, which that does not use.
        monkeypatch.setattr(Table, "draw", lambda *a: (x := draw(*a)) + torch.randn_like(x))

    def measure(method, name, **settings):
        settings |= {"labels": tmp_path / "y.csv", "epochs": 12, "steps": 12, "device": "cpu"}
        if method == "temporal-ensembling":  # No graph helps, so the fused term alone must.
            settings = {"propagation_weight": 0, "unsupervised_weight": 5} | settings
        train(
            method, tmp_path / "x.npy", tmp_path / name, batch_size=64, hidden_width=128, **settings
        )
        rows = read_csv(tmp_path / name / "predictions.csv")
        return 100 * np.mean([row["predicted"] == f"c{int(row['image']) % 3}" for row in rows])

    return measure


def times_zero(function):
    return lambda *arguments: {name: 0 * each for name, each in function(*arguments).items()}


@pytest.mark.parametrize("method", SWITCHED_OFF)
def test_the_unsupervised_term_is_what_beats_supervised(accuracy, monkeypatch, method):
    bar = accuracy("supervised", "supervised") + 3
    assert accuracy(method, "on") > bar
    monkeypatch.setattr(label_propagation, "propagated", lambda graph, known: known)
    monkeypatch.setattr(iic.Iic, "_information_loss", lambda self, first, second: 0 * first.sum())
    for name in ("clustering", "self_labelling"):
        monkeypatch.setattr(scan, name, times_zero(getattr(scan, name)))
    assert accuracy(method, "off", **SWITCHED_OFF[method]) < bar


def test_mutual_information_is_what_lifts_the_default_foc(tmp_path, monkeypatch, read_csv):
    """From scratch, on three patterns in noise. The two runs differ in that term alone."""
    random = np.random.RandomState(0)
    patterns = random.randn(3, 4, 4).repeat(3, 1).repeat(3, 2)
    (tmp_path / "x").mkdir()
    for number, kind in enumerate(TRUTH):
        pixels = 128 + 16 * patterns[kind] + 40 * random.randn(12, 12)
        Image.fromarray(pixels.clip(0, 255).astype(np.uint8)).save(tmp_path / f"x/{number}.png")
    (labels := tmp_path / "y.csv").write_text(
        "image,label\n" + "".join(f"{n}.png,c{n % 3}\n" for n in range(3))
    )
    monkeypatch.setattr(run_page, "write_report", lambda *arguments: None)

    def accuracy(name, **settings):
        train(
            "foc",
            tmp_path / "x",
            tmp_path / name,
            labels=labels,
            epochs=5,
            device="cpu",
            **settings,
        )
        rows = read_csv(tmp_path / name / "predictions.csv")
        return 100 * np.mean([row["predicted"] == f"c{int(row['image'][:-4]) % 3}" for row in rows])

    on, off = accuracy("on"), accuracy("off", mutual_information=False)
    print(on, off)
    assert on > off + 5
