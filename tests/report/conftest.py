from types import SimpleNamespace

import numpy as np
import pytest
from pages import content_of
from PIL import Image

from fuzzykernels import tables
from fuzzykernels.data.labels.text import clean
from fuzzykernels.train import train

CLASSES = ["<script>", 'a"b', "=1+1", "Copepoda<Maxillopoda"]
COLOURS = [(220, 40, 40), (40, 220, 40), (40, 40, 220), (220, 220, 40)]
SMALL = {"epochs": 2, "device": "cpu"}


@pytest.fixture(scope="session")
def voted(tmp_path_factory):
    """A FOC run on images named like their classes. A quarter are certain, a quarter fuzzy."""
    root = tmp_path_factory.mktemp("voted")
    (images := root / "images").mkdir()
    random, votes, truth = np.random.RandomState(0), [], {}
    for kind, (name, colour) in enumerate(zip(CLASSES, COLOURS, strict=True)):
        for number in range(40):
            pixels = random.randint(0, 60, (8, 8, 3)).astype(np.uint8)
            pixels[2:7, 2:7] = colour
            Image.fromarray(pixels).save(images / (file := f"{name} {number}.png"))
            truth[file] = name
            votes += [(file, name)] * 2 * (number < 20)
            votes += [(file, CLASSES[kind - 1])] * (10 <= number < 20)
    tables.write_csv(root / "votes.csv", ["image", "label"], votes)
    network = {"backbone": "small-cnn", "image_size": 8, "clusters": 6}
    train("foc", images, root / "run", labels=root / "votes.csv", **SMALL | network)
    content = content_of(root / "run" / "report.html")
    return SimpleNamespace(run=root / "run", images=images, truth=truth, content=content)


@pytest.fixture(scope="session")
def read_labels():
    def read(path):
        rows = [{key: clean(cell) for key, cell in row.items()} for row in tables.read_csv(path)]
        return {row["image"]: row for row in rows}

    return read
