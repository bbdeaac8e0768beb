"""SYN-CE: coloured circles and ellipses, after section 3.1.3 of Schmarje et al. (2021).

The paper gives no sizes or positions, so the constants here are this project's.
"""

import numpy as np
import torch

from fuzzykernels.data.image_set import UNKNOWN, ImageSet, Split, training_labels
from fuzzykernels.data.record import Votes
from fuzzykernels.data.store import ImageStore

SUBSETS = ("fuzzy", "real", "ideal")
CLASSES = tuple(
    f"{colour}-{shape}" for colour in ("red", "green", "blue") for shape in ("circle", "ellipse")
)

_SIZE = 32
_LONG_RADIUS = (6.0, 12.0)
_SPLITS = (Split.TRAIN, Split.VAL, Split.UNLABELED)
_CERTAIN, _FUZZY = 1800, 1000  # in each split


def generate(subset: str, fuzzy_labels: bool = False) -> ImageSet:
    """One of ``SUBSETS``. They share their images and differ in how fuzzy ones are labelled.

    With ``fuzzy_labels``, the fuzzy subset's training images are labelled as the real one's.
    """
    # NumPy promises that RandomState's stream never changes, so the images never do.
    random = np.random.RandomState(0)
    position = np.tile(np.arange(_CERTAIN + _FUZZY), len(_SPLITS))
    splits = torch.tensor(_SPLITS).repeat_interleave(_CERTAIN + _FUZZY)
    fuzzy = position >= _CERTAIN
    hue = np.where(fuzzy, random.uniform(0, 360, len(fuzzy)), position // 2 % 3 * 120)
    ratio = np.where(fuzzy, random.uniform(1, 2, len(fuzzy)), position % 2 + 1)
    images = _draw(hue, ratio, random)

    distribution = class_distribution(hue, ratio)
    truth = torch.from_numpy(distribution.argmax(1))
    chance = random.uniform(size=(len(fuzzy), 1))
    drawn = torch.from_numpy((distribution.cumsum(1)[:, :-1] <= chance).sum(1))
    if subset == "real":
        truth = truth.where(splits == Split.UNLABELED, drawn)
    elif subset == "fuzzy" and fuzzy_labels:
        truth = truth.where(splits != Split.TRAIN, drawn)
    labels = training_labels(truth, splits)
    if subset == "fuzzy" and not fuzzy_labels:
        labels[torch.from_numpy(fuzzy)] = UNKNOWN

    names = tuple(
        f"{Split(split)}/{'fuzzy' if number >= _CERTAIN else 'certain'}-{number:04d}"
        for split, number in zip(splits.tolist(), position, strict=True)
    )
    votes = Votes.anonymous(torch.from_numpy(distribution).float())
    return ImageSet(
        ImageStore(images), names, CLASSES, splits, truth, labels, votes, torch.from_numpy(fuzzy)
    )


def class_distribution(hue: np.ndarray, ratio: np.ndarray) -> np.ndarray:
    """The fuzzy label: colour and shape, each interpolated linearly, multiplied."""
    colour = np.clip(1 - _degrees_from_primaries(hue) / 120, 0, 1)
    shape = np.stack([2 - ratio, ratio - 1], axis=1)
    return (colour[:, :, None] * shape[:, None, :]).reshape(len(hue), -1)


def _degrees_from_primaries(hue: np.ndarray) -> np.ndarray:
    return np.abs((hue[:, None] - np.array([0, 120, 240]) + 180) % 360 - 180)


def _draw(hue: np.ndarray, ratio: np.ndarray, random: np.random.RandomState) -> np.ndarray:
    """One bubble an image, wholly inside it, at full saturation on black."""
    shape = (len(hue), 1, 1)
    long = random.uniform(*_LONG_RADIUS, shape)
    short = long / ratio.reshape(shape)
    angle = random.uniform(0, np.pi, shape)
    pixels = np.arange(_SIZE) + 0.5
    x = pixels[None, None, :] - random.uniform(long + 1, _SIZE - long - 1)
    y = pixels[None, :, None] - random.uniform(long + 1, _SIZE - long - 1)
    along = (x * np.cos(angle) + y * np.sin(angle)) / long
    across = (y * np.cos(angle) - x * np.sin(angle)) / short
    # The level set over its slope is the distance to the outline, which smooths one pixel of edge.
    level = np.hypot(along, across)
    distance = (level - 1) * level / np.hypot(along / long, across / short)
    coverage = np.clip(0.5 - distance, 0, 1).astype(np.float32)
    colour = np.clip(2 - _degrees_from_primaries(hue) / 60, 0, 1).astype(np.float32)
    image = coverage[:, None] * (255 * colour[:, :, None, None])
    return image.round().astype(np.uint8)
