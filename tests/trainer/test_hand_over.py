"""``load``, ``export`` and the tables of probabilities say the same."""

import json
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
import timm
import torch
from PIL import Image
from timm.models._hub import save_for_hf

from fuzzykernels.cli import main
from fuzzykernels.errors import UserError
from fuzzykernels.features.backbones import build_backbone
from fuzzykernels.features.layers import linear_as_convolution
from fuzzykernels.train import export, load, predict, train


def table(rows, model):
    return torch.tensor([[float(row[f"p:{name}"]) for name in model.classes] for row in rows])


def stacked(model, folder, rows):
    return torch.stack([model.preprocess(Image.open(folder / row["image"])) for row in rows])


@pytest.mark.parametrize("backbone", ["study-cnn", "local-dir"])
def test_every_way_out_gives_the_stored_probabilities(quick, squares, tmp_path, read_csv, backbone):
    if backbone == "local-dir":
        vit = timm.create_model("test_vit", depth=1)
        save_for_hf(vit, tmp_path / "a+b", model_args={"depth": 1}, safe_serialization=True)
        backbone = f"local-dir:{tmp_path / 'a+b'}"
    quick("foc", run := tmp_path / "run", backbone=backbone, steps=3)
    (tmp_path / "a+b" / "config.json").unlink(missing_ok=True)  # The run must not need it.
    model, rows = load(run), read_csv(run / "probabilities.csv")
    images, stored = stacked(model, squares, rows), table(rows, model)
    torch.testing.assert_close(model(images).softmax(1), stored, atol=1e-4, rtol=0)

    onnx = tmp_path / "model.onnx"
    assert main(["export", str(run), "--out", str(onnx)]) == 0
    session = onnxruntime.InferenceSession(onnx)
    assert json.loads(session.get_modelmeta().custom_metadata_map["classes"]) == model.classes
    for count in (1, len(rows)):
        logits = torch.tensor(session.run(None, {"images": images[:count].numpy()})[0])
        torch.testing.assert_close(logits.softmax(1), stored[:count], atol=1e-4, rtol=0)
    assert b"fuzzykernels/train" not in onnx.read_bytes()
    with pytest.raises(UserError, match="replaces no file"):
        export(run, onnx)

    flags = ["--out", str(tmp_path / "new.csv"), "--embeddings", str(tmp_path / "new.npy")]
    assert main(["predict", str(run), str(squares), "--probabilities", *flags]) == 0
    rows = read_csv(tmp_path / "new.csv")
    images = stacked(model, squares, rows)
    torch.testing.assert_close(model(images).softmax(1), table(rows, model), atol=1e-4, rtol=0)
    embeddings = torch.tensor(np.load(tmp_path / "new.npy"))
    torch.testing.assert_close(model.embed(images), embeddings, atol=1e-3, rtol=1e-3)


def test_a_stored_run_loads(squares, read_csv):
    run = Path(__file__).parent / "runs" / "run_format_1"
    model, rows = load(run), read_csv(run / "predictions.csv")
    confidence = model(stacked(model, squares, rows)).softmax(1).amax(1)
    assert confidence.tolist() == pytest.approx([float(r["confidence"]) for r in rows], abs=1e-4)
    for wrong in (torch.zeros(1, 3, 9, 9), torch.zeros(1, 3, 8, 8, dtype=torch.uint8)):
        with pytest.raises(ValueError, match=r"floats of shape \(batch, 3, 8, 8\).*preprocess"):
            model(wrong)


def test_a_matrix_of_features_stands_in_for_images(tmp_path, read_csv):
    features = np.random.RandomState(0).randn(90, 5) + 9 * np.eye(5)[np.arange(90) % 3]
    np.save(data := tmp_path / "x.npy", 1e-4 * features)
    (tmp_path / "y.csv").write_text("image,label\n" + "".join(f"{n},c{n % 3}\n" for n in range(81)))
    metrics = train("foc", data, run := tmp_path / "run", labels=tmp_path / "y.csv", epochs=3)
    assert metrics["accuracy"] == metrics["baselines"]["linear_probe"]["accuracy"] == 100
    model = load(run)
    expected = table(read_csv(run / "probabilities.csv"), model)
    found = model(torch.tensor(np.load(data))).softmax(1)
    torch.testing.assert_close(found, expected, atol=1e-4, rtol=0)
    assert predict(run, data)["predicted"] == [f"c{n % 3}" for n in range(90)]
    with pytest.raises(UserError, match=r"trained on a \.npy file"):
        predict(run, tmp_path)
    features[7, 2] = np.nan
    for content, message in ((features, "row 7 "), (features[0], "shape"), ([{}], "plain numbers")):
        np.save(data, content)
        with pytest.raises(UserError, match=message):
            predict(run, data)


def test_weights_that_would_be_unpickled_are_refused(quick, tmp_path):
    save_for_hf(timm.create_model("test_resnet"), tmp_path / "model", safe_serialization=False)
    with pytest.raises(UserError, match=r"has no model\.safetensors"):
        quick("foc", tmp_path / "run", backbone=f"local-dir:{tmp_path / 'model'}")


def test_a_transformer_sees_whole_patches_at_about_the_images_size():
    sizes = [build_backbone("test_vit", 3, False, True, side).size for side in (32, 150)]
    assert sizes == [(128, 128), (160, 160)]


def test_backbones_side_by_side_each_normalise_for_themselves():
    pair = build_backbone("test_vit+test_convnext", 3, False, True, 32).eval()
    images = torch.rand(2, 3, 32, 32)
    expected = []
    for part in pair.parts:
        mean, deviation = (torch.tensor(part.model.pretrained_cfg[key]) for key in ("mean", "std"))
        expected.append(part((images - mean.view(3, 1, 1)) / deviation.view(3, 1, 1)))
    with linear_as_convolution():
        torch.testing.assert_close(pair(images), torch.cat(expected, 1), atol=1e-4, rtol=1e-4)
