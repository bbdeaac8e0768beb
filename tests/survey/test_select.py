import json
import shutil
import struct

import numpy as np
import pytest
import timm
import torch
from PIL import Image

from fuzzykernels.cli import main
from fuzzykernels.data import check
from fuzzykernels.errors import UserError
from fuzzykernels.graph import of_images
from fuzzykernels.train import select

SMALL = {"backbone": "small-cnn", "image_size": 8, "device": "cpu"}


def test_each_cluster_gives_its_middle_and_the_largest_comes_first():
    angles = torch.tensor([0, 0.1, -0.1, 2, 2.1, 1.9, 2.2, 1.8, 4])
    points = torch.stack([angles.cos(), angles.sin()], 1)
    assert of_images.representatives(points, 3, seed=0).tolist() == [3, 0, 8]


def test_every_kind_of_image_is_picked(tmp_path):
    random = np.random.RandomState(0)
    for number in range(60):
        pixels = random.randint(0, 20, (8, 8, 3)).astype(np.uint8)
        kind = "red" if number < 40 else "green" if number < 50 else "blue"
        pixels[2:6, 2:6, ("red", "green", "blue").index(kind)] = 220
        Image.fromarray(pixels).save(tmp_path / f"{kind}-{number}.png")
    names = select(tmp_path, 8, **SMALL)
    assert {name.partition("-")[0] for name in names} == {"red", "green", "blue"}


def test_the_filled_in_file_trains(squares, quick, read_csv, tmp_path):
    out = tmp_path / "new" / "to-label.csv"
    flags = f"--budget 30 --out {out} --backbone small-cnn --image-size 8"
    assert main(["select", str(squares), *flags.split()]) == 0
    rows = read_csv(out)
    assert len({row["image"] for row in rows}) == 30 and not any(row["label"] for row in rows)
    assert not any(row["image"].startswith("val/") for row in rows)
    filled = [f'"{row["image"]}","{row["image"].split("/")[1]}"' for row in rows[:-2]]
    out.write_text("\n".join(["image,label", *filled, f'"{rows[-1]["image"]}",']), "utf-8")
    assert check(squares, labels=out)["certain"] == 28
    assert quick("supervised", tmp_path / "run", labels=out, epochs=1)["accuracy"] > 60


def test_class_folders_change_nothing(squares, tmp_path):
    for path in squares.rglob("*.png"):
        if "val" not in path.parts[-3:]:
            shutil.copy(path, tmp_path)
    flat = select(tmp_path, 12, **SMALL)
    assert flat == [name.rpartition("/")[2] for name in select(squares, 12, **SMALL)]
    assert flat != select(tmp_path, 12, seed=1, **SMALL)


def test_idx_images_need_no_label_file_and_test_images_are_left_out(tmp_path):
    pixels = np.random.RandomState(0).randint(0, 255, (20, 6, 6), dtype=np.uint8).tobytes()
    content = b"\0\0\x08\x03" + struct.pack(">3I", 20, 6, 6) + pixels
    (tmp_path / "t10k-images-idx3-ubyte").write_bytes(content)
    assert len(select(tmp_path, 5)) == 5
    (tmp_path / "train-images-idx3-ubyte").write_bytes(content)
    assert sorted(select(tmp_path, np.int64(20))) == [f"train/{row:05d}" for row in range(20)]


@pytest.mark.parametrize("copies", [1, 6])
def test_identical_images_still_fill_the_budget(tmp_path, copies):
    for number in range(copies):
        Image.new("RGB", (8, 8)).save(tmp_path / f"{number}.png")
    assert len(set(select(tmp_path, copies, **SMALL))) == copies


def test_a_pretrained_backbone_describes_the_images(squares, monkeypatch, answering_hub):
    create, asked = timm.create_model, []

    def create_offline(name, pretrained, **options):
        asked.append((name, pretrained))
        return create(name, pretrained=False, **options)

    monkeypatch.setattr(timm, "create_model", create_offline)
    names = select(squares, 9, backbone="test_resnet", image_size=8)
    assert asked == [("test_resnet", True)]
    assert len({name.split("/")[1] for name in names}) == 3


@pytest.mark.parametrize(
    ("budget", "cause"),
    [(0, "1 to 5,000"), (5001, "1 to 5,000"), (2.5, "1 to 5,000"), (43, "there are 42")],
)
def test_an_impossible_budget_is_refused(squares, tmp_path, budget, cause):
    with pytest.raises(UserError, match=cause):
        select(squares, budget, tmp_path / "out.csv", **SMALL)
    assert not list(tmp_path.iterdir())


def test_a_file_is_never_replaced(squares, tmp_path):
    (out := tmp_path / "labels.csv").write_text("image,label\n01.png,mine")
    with pytest.raises(UserError, match="may hold labels"):
        select(squares, 3, out, **SMALL)
    assert out.read_text().endswith("mine")


def test_a_run_keeps_its_selection(quick, tmp_path, monkeypatch, capsys):
    settings = {"labeled": 9, "selection": "typical", "epochs": 1}
    metrics = quick("supervised", tmp_path, **settings)
    assert "9 labelled and 33 unlabelled" in capsys.readouterr().err
    assert (
        sum(each >= 0 for each in json.loads((tmp_path / "record.json").read_text())["labels"]) == 9
    )
    monkeypatch.delattr(of_images, "representatives")
    assert quick("supervised", tmp_path, resume=True, **settings) == metrics


def test_a_selection_needs_a_number(quick, tmp_path):
    with pytest.raises(UserError, match="needs --labeled"):
        quick("supervised", tmp_path, selection="typical")
