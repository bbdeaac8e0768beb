"""A data set with nothing in it, for tests that only complete settings."""

import torch

from fuzzykernels.data.image_set import ImageSet, Split
from fuzzykernels.data.store import blank_store


def described(images=99, shape=(3, 40, 40)):
    splits, labels = torch.full((images,), Split.TRAIN), torch.arange(images) % 3
    return ImageSet(
        blank_store(images, shape), ("",) * images, tuple("abc"), splits, labels, labels
    )
