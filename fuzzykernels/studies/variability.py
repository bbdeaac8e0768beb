"""How much the images of a class differ from each other, by their pixels."""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from fuzzykernels.data.image_set import UNKNOWN, ImageSet

SAMPLE = 5000
_SIDE = 32  # Larger images are averaged down to this, which bounds the memory.
_CHUNK = 256


class Variability(NamedTuple):
    """Neither figure depends on the pixels' scale. None stands for one with nothing to measure."""

    images: int
    scatter: float | None  # mean squared distance to the class's mean, over that to the whole mean
    other_neighbour: float | None  # percent of images whose nearest one is of another class


def variability(data: ImageSet) -> tuple[list[Variability], Variability]:
    """The variability of each class and of all, over all images whose class is known.

    Neighbours are sought within a fixed draw of ``SAMPLE`` images.
    """
    rows, classes = (data.truth != UNKNOWN).nonzero().flatten(), len(data.classes)
    sizes = data.truth[rows].bincount(minlength=classes)
    within, total = _scatter(data, rows, sizes)
    sample = rows[torch.randperm(len(rows), generator=torch.Generator().manual_seed(0))[:SAMPLE]]
    truth = data.truth[sample]
    strays = truth[_nearest(data, sample)] != truth

    def of(chosen: Tensor) -> Variability:
        count, sampled = int(sizes[chosen].sum()), strays[chosen[truth]]
        scatter = within[chosen].sum().item() / count / total if count and total else None
        share = 100 * sampled.double().mean().item() if len(sampled) else None
        return Variability(count, scatter, share)

    numbers = torch.arange(classes)
    return [of(numbers == number) for number in numbers], of(numbers >= 0)


def _pixels(data: ImageSet, rows: Tensor) -> Tensor:
    images = data.images[rows].float()
    if max(images.shape[2:]) > _SIDE:
        height, width = (min(side, _SIDE) for side in images.shape[2:])
        images = functional.adaptive_avg_pool2d(images, (height, width))
    return images.flatten(1)


def _scatter(data: ImageSet, rows: Tensor, sizes: Tensor) -> tuple[Tensor, float]:
    """Each class's summed squared distance to its mean, and the mean one to the whole mean."""
    origin = _pixels(data, rows[:1]).double()  # Equal images then give exactly 0.
    sums, squares = origin.new_zeros(len(sizes), origin.shape[1]), origin.new_zeros(len(sizes))
    for chunk in rows.split(_CHUNK):
        pixels = _pixels(data, chunk).double() - origin
        sums.index_add_(0, data.truth[chunk], pixels)
        squares.index_add_(0, data.truth[chunk], pixels.square().sum(1))
    within = (squares - sums.square().sum(1) / sizes.clamp(min=1)).clamp(min=0)
    return within, (squares.sum() / len(rows) - (sums.sum(0) / len(rows)).square().sum()).item()


def _nearest(data: ImageSet, rows: Tensor) -> Tensor:
    pixels = torch.cat([_pixels(data, chunk) for chunk in rows.split(_CHUNK)])
    pixels -= pixels.mean(0)
    lengths, nearest = pixels.square().sum(1), []
    for some in torch.arange(len(rows)).split(_CHUNK):
        distances = lengths - 2 * pixels[some] @ pixels.T
        distances[torch.arange(len(some)), some] = torch.inf
        nearest.append(distances.argmin(1))
    return torch.cat(nearest)
