"""Data sets that come as a few arrays and not as image files: IDX, CIFAR-10 and STL-10."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch

from fuzzykernels.data.image_set import UNKNOWN, ImageSet, Split, training_labels
from fuzzykernels.data.store import ImageStore
from fuzzykernels.errors import UserError


@dataclass(frozen=True)
class Packed:
    """Each split's images, an array a file, and the classes of those that have them."""

    folder: Path
    images: dict[Split, list[np.ndarray]]
    truth: dict[Split, np.ndarray]
    classes: tuple[str, ...]

    def parts(self) -> list[np.ndarray]:
        """The arrays of all splits, in order."""
        return [part for parts in self.images.values() for part in parts]

    def image_set(self) -> ImageSet:
        """Images are named by their split and their position in it, as ``test/00042``."""
        counts = {split: sum(map(len, parts)) for split, parts in self.images.items()}
        for split, known in self.truth.items():
            if len(known) != counts[split]:
                raise UserError(
                    f"{self.folder} has {counts[split]} {split} images but {len(known)} labels"
                )
        splits = torch.cat([torch.full((count,), split) for split, count in counts.items()])
        by_split = [self.truth.get(split, np.full(n, UNKNOWN)) for split, n in counts.items()]
        truth = torch.from_numpy(np.concatenate(by_split).astype(np.int64))
        return ImageSet(
            images=ImageStore(*self.parts()),
            names=tuple(f"{split}/{row:05d}" for split in counts for row in range(counts[split])),
            classes=self.classes,
            splits=splits,
            truth=truth,
            labels=training_labels(truth, splits),
        )
