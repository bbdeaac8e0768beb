import numpy as np
import pytest
from PIL import Image

from fuzzykernels.train import train

COLOURS = {"=red": (200, 40, 40), "green, pale": (90, 200, 90), "blé": (40, 40, 200)}
COUNTS = {"train": 6, "val": 3, "unlabeled": 8}


@pytest.fixture(scope="session")
def squares(tmp_path_factory):
    """Three classes of coloured squares on noise, in the FOC layout. A stored run depends on it."""
    root = tmp_path_factory.mktemp("squares")
    random = np.random.RandomState(0)
    number = 0
    for split, count in COUNTS.items():
        for name, colour in COLOURS.items():
            (root / split / name).mkdir(parents=True)
            for _ in range(count):
                pixels = random.randint(0, 60, (8, 8, 3)).astype(np.uint8)
                top, left = random.randint(0, 4, 2)
                pixels[top : top + 5, left : left + 5] = colour
                number += 1
                Image.fromarray(pixels).save(root / split / name / f"{number:02d}.png")
    return root


@pytest.fixture(scope="session")
def quick(squares):
    """``train`` with settings that take a moment and download nothing."""

    def run(method, out, data=squares, **settings):
        small = {"backbone": "small-cnn", "image_size": 8, "epochs": 2, "device": "cpu"}
        return train(method, data, out, **small | settings)

    return run


@pytest.fixture
def answering_hub(monkeypatch):
    """For a test that stands in for the download itself, so that the real hub is never asked."""
    monkeypatch.setattr("fuzzykernels.train.models.hub._knock", lambda timeout: None)
