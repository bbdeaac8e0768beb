import numpy as np
import pytest
from PIL import Image

from fuzzykernels.data import sources
from fuzzykernels.data.options import DataOptions


@pytest.fixture
def make_images(tmp_path):
    """A folder of plain grey images, each as bright as ten times its position in ``names``."""

    def make(names, folder=tmp_path / "images"):
        for position, name in enumerate(names):
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            Image.new("L", (8, 8), position * 10 % 256).save(folder / name, "PNG")
        return folder

    return make


@pytest.fixture
def read_labels(tmp_path, make_images):
    """Read ``content`` as a label file. Its notes gather in ``read_labels.notes``."""

    def read(content, images=("a.png", "b.png", "c.png", "d.png"), name="votes.csv", **options):
        path = tmp_path / name
        if isinstance(content, np.ndarray):
            np.save(path, content)
        else:
            path.write_bytes(content if isinstance(content, bytes) else content.encode())
        given = DataOptions(**{"image_size": 8, "labels": str(path)} | options)
        return sources.read(make_images(images), given, note)

    def note(text):
        read.notes += text + "\n"

    read.notes = ""
    return read


@pytest.fixture
def pixels():
    """All images of a store as one array."""
    return lambda store: np.concatenate([batch.numpy() for batch in store.batches()])
