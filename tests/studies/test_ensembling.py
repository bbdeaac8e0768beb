"""The studies of temporal ensembling, and the figures that they stand beside."""

import json
import statistics

import numpy as np
import pytest
from idx_files import write_idx
from matplotlib.figure import Figure
from PIL import Image

from fuzzykernels.cli import main
from fuzzykernels.studies import papers, published, study
from fuzzykernels.studies.plans import Request

pytestmark = pytest.mark.usefixtures("brief_timing")


def test_the_published_means_agree_with_their_runs():
    with_runs = {key: row for key, row in published._table().items() if row.last_runs}
    assert len(published._table()) == 44 and len(with_runs) == 40
    for key, row in with_runs.items():
        lowest = published.APPENDIX_MEANS.get(key, row.lowest_loss)
        assert statistics.mean(row.last_runs) == pytest.approx(row.last, abs=0.011)
        assert statistics.mean(row.lowest_loss_runs) == pytest.approx(lowest, abs=0.011)
        if spread := row.lowest_loss_spread:
            assert statistics.pstdev(row.lowest_loss_runs) == pytest.approx(spread, abs=0.011)


def test_the_full_studies_cover_the_paper_and_share_their_runs():
    plans = {
        (name, reduced): papers.plan(Request(name, reduced, [], [], [], [], [], {}))
        for name in ("epochs", "labels", "seed-images")
        for reduced in (False, True)
    }
    folders = {name: {arm.folder for arm in plans[name, False].arms} for name, _ in plans}
    paper = {"{}-{}-labels-{}-epochs".format(*key) for key in published._table()}
    assert paper | folders["epochs"] | folders["seed-images"] < folders["labels"]
    assert [len(plans[name, False].seeds) for name in folders] == [5, 5, 10]
    assert all(("Reduced size" in plans[key].remark) == key[1] for key in plans)


@pytest.mark.usefixtures("no_pictures")
def test_published_figures_stand_only_beside_their_own_setting(tmp_path, read_csv):
    data = str(write_idx(tmp_path / "Fashion_MNIST"))
    command = ["--out", str(tmp_path), "--labeled", "100", "--seeds", "0"]
    assert main(["study", "epochs", *command, "--data", data, "--epochs", "100", "2"]) == 0
    run = tmp_path / "runs/Fashion_MNIST-100-labels-100-epochs-seed-0/metrics.json"
    metrics, written = json.loads(run.read_text()), run.stat().st_mtime_ns
    last, lowest = metrics["accuracy"], metrics["lowest_loss"]["accuracy"]
    table = (tmp_path / "epochs.md").read_text("utf-8")
    assert f"| 100 | 100 | {last:.2f} | 74.07 | {lowest:.2f} | 74.14 ± 1.58 |" in table
    assert "75.94, 72.82, 72.31, 73.74, 75.55" in table
    assert "Reduced size" in table and r"Fashion\_MNIST is not the paper's split" in table
    assert [row["published_last"] for row in read_csv(tmp_path / "epochs.csv")] == ["74.07", ""]
    sources = [row["source"] for row in read_csv(tmp_path / "epochs-runs.csv")]
    assert sources == ["measured", *["published"] * 5, "measured"]

    assert main(["study", "labels", *command, "--data", data, "--epochs", "100"]) == 0
    assert run.stat().st_mtime_ns == written
    assert (tmp_path / "epochs.md").read_text("utf-8") == table
    assert "87 for a two-layer" in (tmp_path / "labels.md").read_text("utf-8")
    assert published.recognise("my-mnist") is None


@pytest.mark.usefixtures("no_pictures")
def test_seed_images_stands_beside_the_papers_draws(tmp_path, monkeypatch):
    monkeypatch.setattr(published, "DRAW_LABELS", 6)
    monkeypatch.setattr(published, "DRAW_EPOCHS", 1)
    data = write_idx(tmp_path / "KMNIST")
    table = study("seed-images", tmp_path, data=data, labeled=6, epochs=1, seeds=[0])
    assert "| 70.74 |" in table and "| 60.79 to 77.40 |" in table


def test_pictures_and_classes_show_the_runs_and_keep_text_as_text(tmp_path, monkeypatch, read_csv):
    drawn, save = [], Figure.savefig
    monkeypatch.setattr(
        Figure, "savefig", lambda self, *a, **k: (drawn.append(self), save(self, *a, **k))
    )
    name = r"=a|<b> $\oops{$"
    data = write_idx(tmp_path / name)
    table = study("seed-images", tmp_path, data=data, labeled=6, epochs=3, seeds=[0, 1, 2])
    assert r"| =a\|\<b\> \$\\oops{\$ | 6 | 3 |" in table
    runs = sorted(tmp_path.glob("runs/*"))
    accuracy = [json.loads((run / "metrics.json").read_text())["accuracy"] for run in runs]
    assert min(accuracy) < max(accuracy)

    curves, draws = drawn
    assert len(curves.axes) == 6
    history = [float(row["cross_entropy"]) for row in read_csv(runs[1] / "history.csv")]
    assert list(curves.axes[0].lines[1].get_ydata()) == history
    for axes, rank, pick in zip(draws.axes, ("Best", "Worst"), (max, min), strict=True):
        assert axes.get_title().startswith(rank) and f"{pick(accuracy):.2f}" in axes.get_title()
    best, worst = (axes.images[0].get_array() for axes in draws.axes)
    assert best.shape == (30, 20, 3) and not np.array_equal(best, worst)
    pixels = np.frombuffer((data / "train-images-idx3-ubyte").read_bytes()[16:], np.uint8)
    second_class = pixels.reshape(-1, 8, 8)[1::3]
    assert (second_class == best[10:18, 10:18, 0]).all((1, 2)).any()
    for path in (pictures := list(tmp_path.glob("seed-images-figures/*.png"))):
        with Image.open(path) as picture:
            picture.verify()
    assert len(pictures) == 2

    rows = read_csv(tmp_path / "seed-images-classes.csv")
    assert [(row["data"], row["class"]) for row in rows] == [("'" + name, n) for n in [*"012", ""]]
    hits = [
        row["predicted"] == "2"
        for run in runs
        for row in read_csv(run / "predictions.csv")
        if (row["split"], row["label"]) == ("test", "2")
    ]
    assert float(rows[2]["accuracy"]) == pytest.approx(100 * statistics.mean(hits), abs=1e-3)
    assert float(rows[3]["accuracy"]) == pytest.approx(statistics.mean(accuracy), abs=1e-3)


def test_a_stored_selection_is_not_made_again(tmp_path, bars, monkeypatch):
    settings = {"labeled": [9], "epochs": [1], "seeds": [0], "selection": "typical"}
    first = study("epochs", tmp_path, data=bars, **settings)
    next(tmp_path.glob("runs/*/study.json")).unlink()
    monkeypatch.delattr("fuzzykernels.graph.of_images.representatives")
    assert study("epochs", tmp_path, data=bars, **settings) == first
