import numpy as np
import pytest
import torch
from simulated_votes import simulate

from fuzzykernels import tables
from fuzzykernels.cli import main
from fuzzykernels.data import check
from fuzzykernels.report.page import run_page
from fuzzykernels.train import train
from fuzzykernels.trainer.methods import METHODS

SMALL = {"epochs": 3, "device": "cpu"}


@pytest.fixture
def crowd(tmp_path, monkeypatch):
    monkeypatch.setattr(run_page, "write_report", lambda *arguments: None)
    return simulate(tmp_path)


def probabilities(run):
    rows = tables.read_csv(run / "probabilities.csv")
    return {name: np.array([float(row[f"p:{name}"]) for row in rows]) for name in ("ant", "bee")}


@pytest.mark.parametrize("method", sorted(METHODS.keys() - {"scan"}))
def test_every_method_learns_the_share_of_a_disputed_class(tmp_path, monkeypatch, method):
    """No bee is unanimous, and a top class would teach a probability of 1."""
    monkeypatch.setattr(run_page, "write_report", lambda *arguments: None)
    kind = np.arange(160) % 2
    np.save(tmp_path / "x.npy", 9 * np.eye(4)[kind] + np.random.RandomState(0).randn(160, 4))
    counts = ([n, *((10, 0), (4, 6))[each]] for n, each in enumerate(kind))
    tables.write_csv(file := tmp_path / "votes.csv", ["image", "ant", "bee"], counts)
    settings = {"labels": file, "label_format": "wide-counts", "soft_labels": True, "steps": 20}
    metrics = train(method, tmp_path / "x.npy", tmp_path / "run", **settings | SMALL)
    assert (metrics["split"], metrics["votes"]["images"]) == ("holdout", 16)
    assert 0.45 < probabilities(tmp_path / "run")["bee"][kind == 1].mean() < 0.85


def test_a_careless_annotator_s_noise_is_not_copied(crowd, tmp_path):
    train("foc", crowd.data, tmp_path / "run", labels=crowd.file, soft_labels=True, **SMALL)
    ant, truth = probabilities(tmp_path / "run")["ant"], np.array(crowd.truth)
    plain = np.mean([label == "ant" for n, _, label in crowd.votes if truth[n] == "ant"])
    assert ant[truth == "ant"].mean() > plain + 0.04
    assert ant[truth == "bee"].mean() > 2 * ant[truth == "dace"].mean()


def test_votes_past_the_limit_are_refused(crowd, tmp_path, monkeypatch):
    monkeypatch.setattr("fuzzykernels.votes.consensus._MOST_CELLS", 100)
    with pytest.raises(ValueError, match="merge classes"):
        train("supervised", crowd.data, tmp_path / "run", labels=crowd.file, soft_labels=True)


def test_the_hold_out_s_votes_steer_nothing(crowd, tmp_path):
    def run(name):
        settings = {"labels": crowd.file, "soft_labels": True}
        metrics = train("supervised", crowd.data, tmp_path / name, steps=5, **settings | SMALL)
        return metrics["votes"]["kl_divergence"], probabilities(tmp_path / name)["ant"]

    first = run("first")
    rows = tables.read_csv(tmp_path / "first" / "predictions.csv")
    held = [row for row in rows if row["split"] == "holdout" and row["label"] == "dace"]
    more = [(row["image"], "careful", "dace") for row in held]  # The top class deals the splits.
    more += [(row["image"], f"guest {n}", "dace") for row in held for n in range(3)]
    more += [(row["image"], "guest", "ant") for row in held]
    tables.write_csv(crowd.file, ["image", "annotator", "label"], crowd.votes + more)
    second = run("second")
    assert second[0] != first[0]
    torch.testing.assert_close(second[1], first[1], atol=0, rtol=0)


def test_unused_votes_are_pointed_out_and_certain_takes_a_fraction(crowd, capsys):
    command = ["check", str(crowd.data), "--labels", str(crowd.file)]
    for flags, is_said in (([], True), (["--soft-labels"], False), (["--certain", "2/3"], False)):
        assert main(command + flags) == 0
        assert ("--soft-labels trains on them all" in capsys.readouterr().out) == is_said
    certain = (check(crowd.data, labels=crowd.file, certain=n)["certain"] for n in ("2/3", 0.67))
    assert next(certain) > next(certain)
