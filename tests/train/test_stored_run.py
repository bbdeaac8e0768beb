"""``run_format_1`` is a run on ``squares`` that every release must open. Never rewrite it."""

import json
import shutil
from pathlib import Path

import pytest

from fuzzykernels.data.decode import decode_all
from fuzzykernels.train import train
from fuzzykernels.train.prediction import predict
from fuzzykernels.train.run_folder import RunFolder
from fuzzykernels.train.views import fixed_view_features

STORED = RunFolder(Path(__file__).with_name("run_format_1"))


def test_stored_weights_alone_reproduce_the_stored_predictions(squares, read_csv):
    rows = read_csv(STORED.predictions)
    network, heads = STORED.read_weights()
    architecture = network.architecture
    images = decode_all([squares / row["image"] for row in rows], architecture.image_shape[1])
    normal, cluster, _ = predict(network, [fixed_view_features(network, images)])

    names = [architecture.classes[number] for number in normal.output[:, heads.normal]]
    assert names == [row["predicted"].removeprefix("'") for row in rows]
    assert cluster.output[:, heads.cluster].tolist() == [int(row["cluster"]) for row in rows]
    expected = [float(row["confidence"]) for row in rows]
    assert normal.confidence[:, heads.normal].tolist() == pytest.approx(expected, abs=1e-4)


def test_stored_settings_and_fingerprint_are_still_understood(squares, tmp_path):
    out = shutil.copytree(STORED.path, tmp_path / "run")
    assert train("foc", squares, out, resume=True) == json.loads(STORED.metrics.read_text())
