import struct

import numpy as np


def write_idx(folder, seed=0):
    """Three classes of noisy bars, hard enough that seeds differ in accuracy."""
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
