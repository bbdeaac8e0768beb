"""A finished run on other images, and a caller's own backbone."""

import shutil

import pytest
import torch
from torch import nn

from fuzzykernels.cli import main
from fuzzykernels.errors import UserError
from fuzzykernels.train import predict


@pytest.fixture(scope="module")
def run(quick, tmp_path_factory):
    out = tmp_path_factory.mktemp("run")
    quick("foc", out)
    return out


def test_the_training_folder_gives_the_runs_own_predictions(run, squares, tmp_path, read_csv):
    out = tmp_path / "new" / "table.csv"
    for _ in range(2):  # Its own earlier table may be replaced.
        assert main(["predict", str(run), str(squares), "--out", str(out)]) == 0
    stored = {row["image"]: row for row in read_csv(run / "predictions.csv")}
    rows = read_csv(out)
    assert sorted(row["image"] for row in rows) == sorted(stored)
    for row in rows:
        for name in ("predicted", "cluster"):
            assert row[name] == stored[row["image"]][name]
        for name in ("confidence", "cluster_confidence"):
            assert float(row[name]) == pytest.approx(float(stored[row["image"]][name]), abs=1e-5)


def test_a_flat_folder(run, squares):
    assert set(predict(run, squares / "val" / "=red")["predicted"]) == {"=red"}


def test_a_data_set_by_name(run):
    assert len(predict(run, "syn-ce-fuzzy")["image"]) == 8400


def test_other_files_are_not_overwritten(run, squares, tmp_path):
    (tmp_path / "votes.csv").write_text("image,label\na.png,blé\n", "utf-8")
    for out in (tmp_path / "votes.csv", run / "predictions.csv", tmp_path):
        with pytest.raises(UserError, match="choose another --out"):
            predict(run, squares, out)


def test_a_run_with_no_weights_is_named(run, squares, tmp_path):
    with pytest.raises(UserError, match="it is no run"):
        predict(tmp_path, squares)
    shutil.copy(run / "settings.json", tmp_path)
    with pytest.raises(UserError, match="--resume"):
        predict(tmp_path, squares)


def own_module(maps=8):
    return nn.Sequential(nn.Conv2d(3, maps, 3), nn.BatchNorm2d(maps), nn.ReLU())


@pytest.mark.parametrize("pretrained", [False, True])
def test_your_own_backbone(quick, squares, tmp_path, read_csv, pretrained):
    torch.manual_seed(0)
    module = own_module()
    before = module[0].weight.clone()
    metrics = quick("foc", tmp_path, backbone=module, pretrained=pretrained, epochs=4)
    assert metrics["macro_f1"] > 90
    assert torch.equal(module[0].weight, before)

    columns = predict(tmp_path, squares, backbone=own_module())
    stored = {row["image"]: int(row["cluster"]) for row in read_csv(tmp_path / "predictions.csv")}
    assert dict(zip(columns["image"], columns["cluster"], strict=True)) == stored
    with pytest.raises(UserError, match="pass one like it as backbone="):
        predict(tmp_path, squares)
    with pytest.raises(UserError, match="does not fit the backbone"):
        predict(tmp_path, squares, backbone=own_module(9))


def test_a_module_that_gives_no_features_is_refused(quick, tmp_path):
    with pytest.raises(UserError, match="does not turn images of 3 x 8 x 8"):
        quick("foc", tmp_path / "run", backbone=nn.Flatten(0))
    assert not (tmp_path / "run").exists()
