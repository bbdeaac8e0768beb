"""Each semi-supervised method gains from unlabelled data, and loses that without its term."""

import numpy as np
import pytest
import torch

from fuzzykernels.report import page
from fuzzykernels.train import assemble, run, train
from fuzzykernels.train.features.table import Table
from fuzzykernels.train.methods import iic, label_propagation
from fuzzykernels.train.methods.parts import scan_losses

TRUTH = np.arange(300) % 3
NO_WEIGHT = {"unsupervised_weight": 0}
SWITCHED_OFF = {
    "foc": {"propagation_weight": 0, "spectral_weight": 0, "mutual_information": False},
    "temporal-ensembling": NO_WEIGHT | {"propagation_weight": 0},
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
    monkeypatch.setattr(run, "cross_validate", lambda *arguments: None)
    monkeypatch.setattr(page, "write_report", lambda *arguments: None)
    monkeypatch.setattr(assemble, "_HIDDEN", 128)
    draw = Table.draw
    if method != "label-propagation":  # Noise stands in for augmentation, which that does not use.
        monkeypatch.setattr(Table, "draw", lambda *a: (x := draw(*a)) + torch.randn_like(x))

    def measure(method, name, **settings):
        settings |= {"labels": tmp_path / "y.csv", "epochs": 12, "steps": 12, "device": "cpu"}
        train(method, tmp_path / "x.npy", tmp_path / name, batch_size=64, **settings)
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
        monkeypatch.setattr(scan_losses, name, times_zero(getattr(scan_losses, name)))
    assert accuracy(method, "off", **SWITCHED_OFF[method]) < bar
