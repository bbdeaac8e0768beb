"""Generated IDX files of MNIST's size, for a machine that cannot download the real ones."""

import struct
from pathlib import Path

import numpy as np

from tools.gpu_check.workers.common import REHEARSAL

_IMAGES = {"train": 700, "t10k": 100} if REHEARSAL else {"train": 60_000, "t10k": 10_000}


def generate(folder: Path) -> Path:
    """Ten patterns of 28 × 28 pixels under noise. They time a trainer, and score nothing."""
    folder.mkdir(exist_ok=True)
    random = np.random.default_rng(0)
    patterns = random.integers(0, 128, (10, 7, 7), np.uint8).repeat(4, 1).repeat(4, 2)
    for prefix, count in _IMAGES.items():
        labels = (np.arange(count) % 10).astype(np.uint8)
        images = patterns[labels] + random.integers(0, 128, (count, 28, 28), np.uint8)
        for kind, array in (("images", images), ("labels", labels)):
            header = struct.pack(f">{1 + array.ndim}I", 0x800 + array.ndim, *array.shape)
            path = folder / f"{prefix}-{kind}-idx{array.ndim}-ubyte"
            path.write_bytes(header + array.tobytes())
    return folder
