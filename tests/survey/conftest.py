import csv

import numpy as np
import pytest

from fuzzykernels.train import train

CLASSES = ["=copepod", "a/../b", "Diatom", "jelly"]  # Nobody labels the last.


class Survey:
    """1,200 feature vectors in four samples, and a run on five labels a class."""

    def __init__(self, folder):
        random = np.random.RandomState(0)
        shares = random.dirichlet([8, 5, 4, 3], 4)
        self.truth = np.concatenate([random.choice(4, 300, p=each) for each in shares])
        centres = 0.5 * random.randn(4, 40) * [[1.2], [1.2], [1.2], [3]]
        self.points = centres[self.truth] + random.randn(1200, 40)
        self.data, self.run, self.labels = folder / "x.npy", folder / "run", folder / "labels.csv"
        np.save(self.data, self.points)
        self.labelled = np.concatenate([(self.truth == n).nonzero()[0][:5] for n in range(3)])
        rows = [
            (row, CLASSES[kind] * (row in self.labelled), f"s{row // 300}")
            for row, kind in enumerate(self.truth)
        ]
        write(self.labels, [("image", "label", "sample"), *rows])
        self.folder, self.unlabelled = folder, np.setdiff1d(range(1200), self.labelled)
        settings = {"epochs": 8, "hidden_width": 32, "clusters": 12, "label_column": "label"}
        train("foc", self.data, self.run, labels=self.labels, device="cpu", **settings)

    def checks(self, path, rows=None, spell=str):
        if rows is None:
            rows = np.random.RandomState(1).choice(self.unlabelled, 200, replace=False)
        return write(
            path, [("image", "label"), *((n, spell(CLASSES[self.truth[n]])) for n in rows)]
        )


def write(path, rows):
    with path.open("w", newline="") as file:
        csv.writer(file).writerows(rows)
    return path


@pytest.fixture(scope="session")
def survey(tmp_path_factory):
    return Survey(tmp_path_factory.mktemp("survey"))
