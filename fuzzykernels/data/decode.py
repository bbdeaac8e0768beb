"""Turn images of any kind and size into uint8 arrays of one shape."""

import struct
from pathlib import Path

import numpy as np
import torch
from PIL import Image, ImageOps, UnidentifiedImageError
from torch import Tensor

from fuzzykernels.data.store import ImageStore, Shape

MAX_PIXELS = 50_000_000

_FORMATS = ("PNG", "JPEG", "TIFF", "BMP")
_BEHIND_TRANSPARENCY = (128, 128, 128, 255)  # Both dark and light objects show against grey.
# Pillow's readers raise all of these on damaged files.
_DAMAGE = (OSError, ValueError, SyntaxError, EOFError, TypeError, LookupError, struct.error)


def decode(path: Path, shape: Shape) -> np.ndarray | str:
    """The image as uint8 of ``shape``, or the reason why it cannot be read."""
    try:
        if not path.is_file():
            return "it is a broken link, or no ordinary file"
        return _fit(_open(path), shape)
    except UnidentifiedImageError:
        return "it is empty, damaged, or no PNG, JPEG, TIFF or BMP"
    except Image.DecompressionBombError:
        return f"it is past the limit of {MAX_PIXELS:,} pixels"
    except _DAMAGE as error:
        return getattr(error, "strerror", None) or str(error)


class FittedStore(ImageStore):
    """Arrays of another shape, which are scaled and padded like image files as they are read."""

    def __init__(self, *parts: np.ndarray, shape: Shape) -> None:
        super().__init__(*parts)
        self.shape = (len(self), *shape)

    def __getitem__(self, rows: Tensor) -> Tensor:
        fitted = np.empty((len(rows), *self.shape[1:]), np.uint8)
        for row, pixels in enumerate(super().__getitem__(rows).numpy()):
            image = Image.fromarray(pixels[0] if len(pixels) == 1 else pixels.transpose(1, 2, 0))
            fitted[row] = _fit(image.convert("RGB"), self.shape[1:])
        return torch.from_numpy(fitted)


def _open(path: Path) -> Image.Image:
    with Image.open(path, formats=_FORMATS) as image:
        if image.width * image.height > MAX_PIXELS:
            raise ValueError(
                f"{image.width} x {image.height} is past the limit of {MAX_PIXELS:,} pixels"
            )
        return _to_rgb(ImageOps.exif_transpose(image))


def _to_rgb(image: Image.Image) -> Image.Image:
    if image.mode.startswith(("I", "F")):
        image = _to_eight_bits(image)
    if image.has_transparency_data:
        behind = Image.new("RGBA", image.size, _BEHIND_TRANSPARENCY)
        image = Image.alpha_composite(behind, image.convert("RGBA"))
    return image.convert("RGB")


def _to_eight_bits(image: Image.Image) -> Image.Image:
    """Pillow's own conversion clips at 255. This scales the type's range, widened if need be."""
    values = np.asarray(image, np.float32)
    if not np.isfinite(values).all():
        raise ValueError("some pixels are NaN or infinite")
    low = min(float(values.min()), 0)
    high = max(float(values.max()), 1 if image.mode == "F" else 65535)
    return Image.fromarray(((values - low) * (255 / (high - low))).round().astype(np.uint8))


def _fit(image: Image.Image, shape: Shape) -> np.ndarray:
    """Scale an RGB image until it just fits, and pad it with its border's median colour."""
    channels, height, width = shape
    new, old = width, image.width
    if image.height * width > image.width * height:
        new, old = height, image.height
    across, down = (max(1, round(side * new / old)) for side in image.size)
    fitted = image.resize((across, down), Image.Resampling.BICUBIC)
    if fitted.size != (width, height):
        canvas = Image.new("RGB", (width, height), _background(image))
        canvas.paste(fitted, ((width - across) // 2, (height - down) // 2))
        fitted = canvas
    if channels == 1:
        return np.asarray(fitted.convert("L"))[None]
    return np.asarray(fitted).transpose(2, 0, 1)


def _background(image: Image.Image) -> tuple[int, ...]:
    pixels = np.asarray(image)
    border = np.concatenate([pixels[0], pixels[-1], pixels[:, 0], pixels[:, -1]])
    return tuple(np.median(border, axis=0).astype(int).tolist())
