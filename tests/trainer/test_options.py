"""Runs with votes, with no labels, and with the settings that change how they are carried out."""

import json
import shutil

import pytest
from blank_data import described
from sklearn.metrics import homogeneity_score
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from fuzzykernels import machine
from fuzzykernels.data.image_set import Source
from fuzzykernels.errors import UserError
from fuzzykernels.train import predict
from fuzzykernels.trainer.methods import parse_request
from fuzzykernels.trainer.run_folder import RunFolder


@pytest.fixture
def votes(squares, tmp_path):
    """Three votes an image. On those under unlabeled/, one annotator says otherwise."""
    lines = ["image;label"]
    for path in sorted(squares.rglob("*.png")):
        name, label = path.relative_to(squares), path.parent.name
        other = "blé" if label != "blé" else "=red"
        lines += [f"{name};{label}"] * 2
        lines.append(f"{name};{other if name.parts[0] == 'unlabeled' else label}")
    (tmp_path / "votes.csv").write_text("\n".join(lines), "utf-8")
    return tmp_path / "votes.csv"


def test_fuzzy_images_are_scored_against_their_votes(quick, votes, tmp_path):
    metrics = quick("foc", tmp_path / "run", labels=votes, epochs=4)
    assert (metrics["split"], metrics["fuzzy"]["images"]) == ("cross-validation", 24)
    assert metrics["macro_f1"] > 90
    # A sure and right prediction is a third away from votes of two to one.
    assert metrics["fuzzy"]["total_variation"] == pytest.approx(1 / 3, abs=0.12)


def test_settings_come_from_a_file_and_flags_win(quick, votes, tmp_path):
    config = tmp_path / "settings.toml"
    config.write_text('labels = "votes.csv"\ncertain = 0.6\nclusters = 9\nMax-Unlabeled = 0')
    assert quick("foc", tmp_path / "run", config=config, clusters=7)["split"] == "cross-validation"
    stored = json.loads((tmp_path / "run" / "settings.json").read_text())["settings"]
    assert (stored["labels"], stored["clusters"], stored["max_unlabeled"]) == (str(votes), 7, 0)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("clusters: 9", "not a TOML file.*line 1"),
        ("cluster = 9", "unknown settings cluster"),
        ('seed = "9"', "--seed is '9'"),
        ('method = "supervised"', "is for the method supervised"),
        ("warm_up = true\nwarm-up = false", "twice"),
    ],
)
def test_a_bad_settings_file_is_named(quick, tmp_path, text, message):
    (tmp_path / "settings.toml").write_text(text)
    with pytest.raises(UserError, match=message):
        quick("foc", tmp_path / "run", config=tmp_path / "settings.toml")


def test_with_no_labels_foc_finds_clusters(quick, squares, tmp_path, read_csv):
    (tmp_path / "flat").mkdir()
    colours = {path.name: path.parent.name for path in squares.rglob("*.png")}
    for path in squares.rglob("*.png"):
        shutil.copy(path, tmp_path / "flat")
    settings = {"clusters": 6, "epochs": 4, "augmentation": "any-orientation"}
    metrics = quick("foc", tmp_path / "run", tmp_path / "flat", **settings)
    assert metrics["macro_f1"] is None and metrics["overcluster"]["clusters_used"] >= 3
    rows = read_csv(tmp_path / "run" / "predictions.csv")
    truth, clusters = [colours[row["image"]] for row in rows], [row["cluster"] for row in rows]
    assert homogeneity_score(truth, clusters) > 0.9
    assert predict(tmp_path / "run", tmp_path / "flat")["cluster"] == list(map(int, clusters))
    with pytest.raises(UserError, match="has no labels"):
        quick("foc-light", tmp_path / "other", tmp_path / "flat")


def test_mixed_precision_changes_the_weights_and_still_learns(quick, tmp_path):
    weights = set()
    for precision in ("float32", "bfloat16", "float16"):
        assert quick("foc-light", tmp_path / precision, precision=precision)["macro_f1"] > 90
        weights.add(RunFolder(tmp_path / precision).weights.read_bytes())
    assert len(weights) == 3


def test_tensorboard_has_the_history(quick, tmp_path, read_csv):
    quick("foc-light", tmp_path, tensorboard=True)
    events = EventAccumulator(str(tmp_path / "tensorboard")).Reload().Scalars("loss")
    history = read_csv(tmp_path / "history.csv")
    assert [event.step for event in events] == [1, 2]
    expected = [float(row["loss"]) for row in history]
    assert [event.value for event in events] == pytest.approx(expected, rel=1e-4)


@pytest.mark.parametrize(
    ("images", "given", "expected"),
    [
        (3000, {"augmentation": "any-orientation"}, (False, 160, 2)),
        (10**5, {"augmentation": "any-turn", "device": "cuda"}, (False, 160, 2)),
        (10**5, {"augmentation": "mirror", "device": "cuda"}, (True, 128, 1)),
        (3000, {"augmentation": "mirror"}, (True, 128, 1)),
        (6000, {"augmentation": "upright"}, (True, 96, 1)),
        (6001, {"augmentation": "mirror"}, (False, 96, 2)),
        (3000, {"augmentation": "mirror", "input_size": 224}, (False, 224, 2)),
    ],
)
def test_fewer_images_or_a_gpu_get_a_costlier_backbone(monkeypatch, images, given, expected):
    monkeypatch.setattr(machine, "devices", lambda: ["cpu", "cuda:0"])
    request = parse_request({"method": "foc", "device": "cpu", "precision": "float32"} | given)
    settings = request.completed(Source.IMAGE_FOLDER, described(images, (3, 96, 96)))
    assert ("+" in settings.backbone, settings.input_size, settings.views) == expected
