"""Named augmentations, applied to a whole batch on the device that holds it."""

import math
from dataclasses import dataclass, replace

import torch
from torch import Tensor
from torch.nn import functional

_OPERATIONS = 2  # an image
_MOST_FADED = 0.7  # Two fades in a row still leave a tenth of the signal.
_MOST_SHIFT = 0.2
_MOST_CUT = 0.5  # of the side
_SWAPPED = 0.3


@dataclass(frozen=True)
class Augmentation:
    """The most that a random view may differ from its image, either way."""

    rotation: float = 0  # degrees
    mirror: bool = False
    shift: float = 0  # share of the side
    zoom: float = 0  # natural logarithm of the factor
    stretch: float = 0  # natural logarithm of the aspect ratio
    hue: float = 0  # degrees
    brightness: float = 0  # share of the value
    shear: float = 0  # degrees
    crop: float = 1  # share of the side that a view keeps
    cutout: float = 0  # share of the side that a grey square covers

    def __call__(self, images: Tensor) -> Tensor:
        """A random view of each uint8 image, as floats in [0, 1]."""
        if self == Augmentation():
            return as_floats(images)
        views = self._recolour(self._warp(images.float()))
        return self._cut_out(views) if self.cutout else views

    def fixed_views(self, images: Tensor) -> list[Tensor]:
        """The exact symmetries that predictions are averaged over, as floats in [0, 1]."""
        height, width = self._cropped(images)
        top, left = (images.shape[2] - height) // 2, (images.shape[3] - width) // 2
        view = as_floats(images[:, :, top : top + height, left : left + width])
        if self.rotation >= 180 and view.shape[2] == view.shape[3]:
            return [view.rot90(turns, (2, 3)) for turns in range(4)]
        return [view, view.flip(3)] if self.mirror else [view]

    def _cropped(self, images: Tensor) -> tuple[int, int]:
        return round(images.shape[2] * self.crop), round(images.shape[3] * self.crop)

    def _cut_out(self, views: Tensor) -> Tensor:
        down, right = _uniform(2, len(views), views.device)[:, :, None, None, None]
        y, x = (pixel_centres(size, views.device) for size in views.shape[2:])
        inside = ((y[:, None] - down).abs() < self.cutout) & ((x - right).abs() < self.cutout)
        return views.masked_fill_(inside, 0.5)

    def _warp(self, images: Tensor) -> Tensor:
        count, _, height, width = images.shape
        angle, zoom, stretch, side, right, down, shear = _uniform(7, count, images.device)
        angle = angle * math.radians(self.rotation)
        x_scale = (zoom * self.zoom + stretch * self.stretch / 2).exp() * self.crop
        y_scale = (zoom * self.zoom - stretch * self.stretch / 2).exp() * self.crop
        if self.mirror:
            x_scale = x_scale.copysign(side)
        cos, sin, aspect = angle.cos(), angle.sin(), height / width
        sheared = angle + shear * math.radians(self.shear)
        x_row = [cos * x_scale, -sheared.sin() * y_scale * aspect, right * 2 * self.shift]
        y_row = [sin * x_scale / aspect, sheared.cos() * y_scale, down * 2 * self.shift]
        by_x, by_y, offset = torch.stack(x_row + y_row, dim=1).view(count, 2, 3, 1, 1).unbind(2)
        # One broadcast sum: affine_grid's matrix product takes as long as the sampling itself.
        y, x = (pixel_centres(size, images.device) for size in self._cropped(images))
        grid = ((by_x * x + offset) + by_y * y[:, None]).permute(0, 2, 3, 1)
        return functional.grid_sample(images, grid, padding_mode="border", align_corners=False)

    def _recolour(self, images: Tensor) -> Tensor:
        hue, brightness = _uniform(2, len(images), images.device)[:, :, None, None]
        gain = (1 + brightness * self.brightness) / 255
        if images.shape[1] != 3:
            return images.mul_(gain[..., None]).clamp_(0, 1)
        # Turning colours about the grey axis shifts their hue and leaves grey images as they are.
        angle = hue * math.radians(self.hue)
        identity = torch.eye(3, device=images.device)
        cross = (identity.roll(1, 0) - identity.roll(1, 1)) / math.sqrt(3)
        turn = angle.cos() * identity + angle.sin() * cross + (1 - angle.cos()) / 3
        return ((gain * turn) @ images.flatten(2)).view_as(images).clamp_(0, 1)


def as_floats(images: Tensor) -> Tensor:
    """uint8 pixels from 0 to 1. Floats stay as they are."""
    return images if images.is_floating_point() else images / 255


def pixel_centres(size: int, device: torch.device) -> Tensor:
    """Along a side that runs from -1 to 1."""
    return torch.linspace(1 / size - 1, 1 - 1 / size, size, device=device)


def _uniform(kinds: int, count: int, device: torch.device) -> Tensor:
    return torch.empty(kinds, count, device=device).uniform_(-1, 1)


_JITTER = {"shift": 0.08, "zoom": 0.15, "stretch": 0.15, "hue": 30, "brightness": 0.15}

AUGMENTATIONS = {
    "none": Augmentation(),
    "upright": Augmentation(rotation=15, mirror=False, **_JITTER),
    "centred": Augmentation(rotation=10, shift=0.05, zoom=0.1, stretch=0.1, hue=30, brightness=0.5),
    "subtle": Augmentation(rotation=5, shift=0.04, zoom=0.05, stretch=0.05, hue=30, brightness=0.8),
    "mirror": Augmentation(rotation=15, mirror=True, **_JITTER),
    "any-turn": Augmentation(rotation=180, mirror=False, **_JITTER),
    "any-orientation": Augmentation(rotation=180, mirror=True, **_JITTER),
    "foc-paper": Augmentation(
        rotation=20,
        mirror=True,
        shift=1 / 6,
        hue=30,
        brightness=0.25,
        shear=10,
        crop=2 / 3,
        cutout=0.25,
    ),
}


def strong_views(augmentation: Augmentation, images: Tensor) -> Tensor:
    """A heavily changed view of each uint8 image, after FixMatch's RandAugment.

    Colour and shape can be what a class is. So hue, aspect ratio, shear, rotation and mirroring go
    no further than in ordinary views, and there is no solarising or equalising, which turn hues.
    """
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
