"""The commands on a bare machine: no network, and no package that serves one flag or format."""

import json
import socket
import sys

import numpy as np
import onnxruntime
import pytest
import tifffile
import timm
from idx_files import write_idx
from PIL import Image
from timm.models._hub import save_for_hf

from fuzzykernels.cli import main
from fuzzykernels.train import export

pytestmark = pytest.mark.large


@pytest.fixture(autouse=True)
def bare_machine(monkeypatch):
    for name in ("imagecodecs", "matplotlib", "openpyxl", "tensorboard"):
        monkeypatch.setitem(sys.modules, name, None)
    monkeypatch.setattr(socket, "getaddrinfo", lambda *_, **__: pytest.fail("it used the network"))


def run(*arguments):
    assert main(list(map(str, arguments))) == 0


def metrics(folder):
    return json.loads((folder / "metrics.json").read_text())


def test_foc_trains_on_the_cpu_backend_and_exports(tmp_path):
    short = ["--epochs", "1", "--steps", "20", "--device", "cpu", "--backend", "cpu"]
    run("train", "foc", "syn-ce-fuzzy", "--out", out := tmp_path / "run", *short)
    assert metrics(out)["backend"] == "cpu"
    run("export", out, "--out", onnx := tmp_path / "model.onnx")
    assert onnxruntime.InferenceSession(onnx).get_outputs()[0].shape == ["batch", 6]


def test_the_resnet_of_iic_exports(quick, tmp_path):
    short = {"epochs": 1, "steps": 1, "batch_size": 4, "augmentation": "none"}
    quick("supervised", tmp_path / "run", backbone="iic-resnet34", **short)
    assert export(tmp_path / "run", tmp_path / "model.onnx") < 1e-4


def test_temporal_ensembling_trains_on_idx_files_and_exports(tmp_path):
    data, out = write_idx(tmp_path / "bars"), tmp_path / "run"
    run("train", "temporal-ensembling", data, "--out", out, "--labeled", 30, "--epochs", 20)
    assert metrics(out)["accuracy"] > 50
    assert export(out, tmp_path / "model.onnx") < 1e-4


def test_a_folder_goes_through_every_command_with_a_local_backbone(squares, tmp_path, read_csv):
    save_for_hf(timm.create_model("test_resnet"), tmp_path / "model", safe_serialization=True)
    local = ["--backbone", f"local-dir:{tmp_path / 'model'}", "--image-size", 16]
    run("train", "foc", squares, "--out", out := tmp_path / "run", "--epochs", 1, *local)
    assert metrics(out)["accuracy"] > 80
    run("predict", out, squares, "--out", tmp_path / "predicted.csv")
    run("select", squares, "--budget", 5, "--out", tmp_path / "next.csv", *local)
    run("audit", squares, "--out", tmp_path / "audit", *local)
    (out / "report.html").unlink()
    run("report", out)
    tables = ("predicted.csv", "next.csv", "audit/labels.csv")
    assert [len(read_csv(tmp_path / name)) for name in tables] == [51, 5, 51]
    assert (out / "report.html").is_file()


def test_deep_tiffs_with_plain_compression_need_no_codecs(tmp_path, capsys):
    for number in range(2):
        values = np.full((8, 8), 100 * number, "u2")
        tifffile.imwrite(tmp_path / f"{number}.tif", values, compression="zlib")
    Image.new("RGB", (8, 8)).save(tmp_path / "plain.tif", compression="tiff_lzw")
    run("check", tmp_path)
    assert "3 images" in capsys.readouterr().out
