"""Strong views after FixMatch's RandAugment, for a whole batch on the device that holds it.

Colour and shape can be what a class is. So hue, aspect ratio, shear, rotation and mirroring go no
further than in a run's ordinary views, and there is no solarising or equalising, which turn hues.
"""

from dataclasses import replace

import torch
from torch import Tensor
from torch.nn import functional

from fuzzykernels.data.augment import Augmentation, pixel_centres

_OPERATIONS = 2  # an image
_MOST_FADED = 0.7  # Two fades in a row still leave a tenth of the signal.
_MOST_SHIFT = 0.2
_MOST_CUT = 0.5  # of the side
_SWAPPED = 0.3


def strong_views(augmentation: Augmentation, images: Tensor) -> Tensor:
    """A heavily changed view of each uint8 image, as floats in [0, 1]."""
    if images.is_floating_point():  # A user's own features take some values from another image's.
        return images.where(torch.rand_like(images) > _SWAPPED, images.roll(1, 0))
    shift = min(2 * augmentation.shift, _MOST_SHIFT)
    views = replace(augmentation, shift=shift, zoom=2 * augmentation.zoom, cutout=0)(images)
    return _cut_out(_retouch(views) if augmentation.brightness else views)


def _darken(views: Tensor, strength: Tensor) -> Tensor:
    return views * (1 - _MOST_FADED * strength)


def _fade_contrast(views: Tensor, strength: Tensor) -> Tensor:
    return views.lerp(views.mean((1, 2, 3), keepdim=True), _MOST_FADED * strength)


def _fade_colour(views: Tensor, strength: Tensor) -> Tensor:
    return views.lerp(views.mean(1, keepdim=True), _MOST_FADED * strength)


def _blur(views: Tensor, strength: Tensor) -> Tensor:
    padded = functional.pad(views, (1, 1, 1, 1), "replicate")
    across = padded[..., :-2] + padded[..., 1:-1] + padded[..., 2:]
    return views.lerp((across[:, :, :-2] + across[:, :, 1:-1] + across[:, :, 2:]) / 9, strength)


def _posterise(views: Tensor, strength: Tensor) -> Tensor:
    levels = 2 ** (8 - (4 * strength).ceil()) - 1
    return ((views * levels).round_() / levels).where(strength > 0, views)


def _stretch_contrast(views: Tensor, strength: Tensor) -> Tensor:
    """All channels by one factor, as a factor for each would turn the hue."""
    low, high = views.amin((1, 2, 3), keepdim=True), views.amax((1, 2, 3), keepdim=True)
    return ((views - low) / (high - low)).where((strength > 0) & (high > low), views)


# Rounding comes first, while it is small beside the signal.
_RETOUCHES = (_posterise, _stretch_contrast, _blur, _fade_colour, _fade_contrast, _darken)


def _retouch(views: Tensor) -> Tensor:
    """Each operation runs on every image, at strength 0 unless drawn, so no shape varies."""
    lots, strengths = torch.rand(2, len(_RETOUCHES), len(views), 1, 1, 1, device=views.device)
    drawn = lots.argsort(0) < _OPERATIONS
    for operation, strength in zip(_RETOUCHES, strengths * drawn, strict=True):
        views = operation(views, strength)
    return views.clamp_(0, 1)


def _cut_out(views: Tensor) -> Tensor:
    side, down, right = torch.rand(3, len(views), 1, 1, 1, device=views.device)
    y, x = (pixel_centres(size, views.device) for size in views.shape[2:])
    reach = side * _MOST_CUT
    inside = ((y[:, None] + 1 - 2 * down).abs() < reach) & ((x + 1 - 2 * right).abs() < reach)
    return views.masked_fill_(inside, 0.5)
