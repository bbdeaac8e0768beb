import csv
import json

import numpy as np
import pytest
from PIL import Image

from fuzzykernels.report import review
from fuzzykernels.report.finished import FinishedRun
from fuzzykernels.train import train


class Desk:
    """A user's working folder, with the steps of a round in small."""

    def __init__(self, folder):
        self.folder, self.random = folder, np.random.RandomState(0)

    def features(self, count, width=8):
        np.save("x.npy", values := self.random.randn(count, width).astype(np.float32))
        return values

    def pictures(self, names, **options):
        for name in names:
            (path := self.folder / "images" / name).parent.mkdir(parents=True, exist_ok=True)
            Image.fromarray(self.random.randint(0, 255, (16, 16, 3), np.uint8)).save(
                path, **options
            )

    def read(self, name):
        with (self.folder / name).open(encoding="utf-8", newline="") as file:
            return list(csv.DictReader(file))

    def write(self, name, rows):
        rows = [list(rows[0]), *map(dict.values, rows)] if isinstance(rows[0], dict) else rows
        with (self.folder / name).open("w", encoding="utf-8", newline="") as file:
            csv.writer(file).writerows(rows)
        return name

    def edit(self, name, image, **cells):
        rows = self.read(name)
        next(row for row in rows if row["image"] == str(image)).update(cells)
        self.write(name, rows)

    def train(self, out, method="supervised", data="x.npy", **settings):
        small = {"epochs": 1, "steps": 2, "device": "cpu"}
        small |= {"backbone": "study-cnn", "image_size": 16} if data == "images" else {}
        small |= {"clusters": 4} if method == "foc-light" else {}
        return train(method, data, out, **small | settings)

    def splits(self, run):
        return {row["image"]: row["split"] for row in self.read(f"{run}/predictions.csv")}

    def scored(self, run):
        """The label that each scored image is scored against."""
        split = json.loads((self.folder / run / "metrics.json").read_text())["split"]
        is_folded = split == "cross-validation"
        rows = self.read(f"{run}/{'cross-validation' if is_folded else 'predictions'}.csv")
        return {
            r["image"]: r["label"]
            for r in rows
            if is_folded or (r["split"] == split and r["label"])
        }

    def review(self, run, out, label, shown=(), struck=(), **options):
        """Every cluster gets ``label``, or what that function gives. Images go by their rows."""
        opened = FinishedRun.open(self.folder / run, None, None, print)
        clusters = [
            {"cluster": number, "class": label() if callable(label) else label}
            | {"shown": [row for row in shown if opened.cluster[row] == number]}
            | {"struck": [row for row in struck if opened.cluster[row] == number]}
            for number in sorted(set(opened.cluster.tolist()))
        ]
        content = {"format": 1, "run": opened.identity, "clusters": clusters}
        (self.folder / "decisions.json").write_text(json.dumps(content))
        review(run, "decisions.json", out, **options)
        return {row["image"]: row for row in self.read(out)}


@pytest.fixture
def desk(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("fuzzykernels.trainer.settings._HIDDEN", 16)
    return Desk(tmp_path)
