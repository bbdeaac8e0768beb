import struct

import numpy as np
import pytest


@pytest.fixture(scope="session")
def write_idx():
    """Three classes of noisy bars, hard enough that seeds differ in accuracy."""

    def write(folder, seed=0):
        folder.mkdir(parents=True, exist_ok=True)
        random = np.random.RandomState(seed)
        for prefix, count in (("train", 120), ("t10k", 90)):
            labels = (np.arange(count) % 3).astype(np.uint8)
            images = random.randint(0, 200, (count, 8, 8)).astype(np.uint8)
            images[np.arange(count), 3 * labels] += 55
            for name, array in (("images-idx3", images), ("labels-idx1", labels)):
                header = struct.pack(f">{array.ndim + 1}I", 0x800 + array.ndim, *array.shape)
                (folder / f"{prefix}-{name}-ubyte").write_bytes(header + array.tobytes())
        return folder

    return write


@pytest.fixture(scope="session")
def bars(write_idx, tmp_path_factory):
    return write_idx(tmp_path_factory.mktemp("data") / "bars")


@pytest.fixture
def brief_timing(monkeypatch):
    monkeypatch.setattr("fuzzykernels.train.timing._SECONDS", 1e-9)
    monkeypatch.setattr("fuzzykernels.train.timing._STEPS", 1)
    monkeypatch.setattr("fuzzykernels.train.timing._IMAGES", 12)


@pytest.fixture
def no_pictures(monkeypatch):
    for name in ("write_curves", "write_draws"):
        monkeypatch.setattr(f"fuzzykernels.studies.tables.figures.{name}", lambda runs, path: None)
