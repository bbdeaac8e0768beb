"""Turn image files of any kind and size into equal RGB squares."""

import warnings
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch
from PIL import Image, ImageOps
from torch import Tensor

from fuzzykernels.data.image_set import check_fits_in_memory
from fuzzykernels.errors import UserError

SUFFIXES = frozenset({".png", ".jpg", ".jpeg", ".tif", ".tiff", ".bmp"})
MAX_PIXELS = 50_000_000

_FORMATS = ("PNG", "JPEG", "TIFF", "BMP")
_BEHIND_TRANSPARENCY = (128, 128, 128, 255)  # Both dark and light objects show against grey.
_FILES_NAMED = 20


def decode_all(paths: Sequence[Path], size: int) -> Tensor:
    """uint8 ``(len(paths), 3, size, size)``, or one error that names the unreadable files."""
    check_fits_in_memory(f"{len(paths)} images of {size} pixels a side", len(paths) * 3 * size**2)
    images = np.empty((len(paths), 3, size, size), np.uint8)
    problems = []
    for row, path in enumerate(paths):
        try:
            images[row] = np.asarray(_to_square(_open(path), size)).transpose(2, 0, 1)
        except (OSError, ValueError, SyntaxError, Image.DecompressionBombError) as error:
            problems.append(f"  {path}: {error}")
    if problems:
        more = len(problems) - _FILES_NAMED
        listed = problems[:_FILES_NAMED] + ([f"  and {more} more"] if more > 0 else [])
        heading = f"cannot read {len(problems)} of {len(paths)} images; mend or remove them:"
        raise UserError("\n".join([heading, *listed]))
    return torch.from_numpy(images)


def _open(path: Path) -> Image.Image:
    with (
        warnings.catch_warnings(action="ignore", category=Image.DecompressionBombWarning),
        Image.open(path, formats=_FORMATS) as image,
    ):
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


def _to_square(image: Image.Image, size: int) -> Image.Image:
    """Scale the longer side to ``size`` and pad the shorter with the border's median colour."""
    pixels = np.asarray(image)
    border = np.concatenate([pixels[0], pixels[-1], pixels[:, 0], pixels[:, -1]])
    square = Image.new("RGB", (size, size), tuple(np.median(border, axis=0).astype(int).tolist()))
    width, height = (max(1, round(side * size / max(image.size))) for side in image.size)
    resized = image.resize((width, height), Image.Resampling.BICUBIC)
    square.paste(resized, ((size - width) // 2, (size - height) // 2))
    return square
