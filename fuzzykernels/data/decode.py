"""Turn images of any kind and size into uint8 arrays of one shape."""

import struct
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO, TypeVar

import numpy as np
import torch
from PIL import ExifTags, Image, UnidentifiedImageError
from torch import Tensor

from fuzzykernels.data.pixels import deep, intensity
from fuzzykernels.data.pixels.intensity import Extent, Scaling
from fuzzykernels.data.pixels.kinds import why_unreadable
from fuzzykernels.data.store import ImageStore, Shape
from fuzzykernels.errors import UserError

_FORMATS = ("PNG", "JPEG", "TIFF", "BMP", "WEBP")
_BEHIND_TRANSPARENCY = (128, 128, 128, 255)  # Both dark and light objects show against grey.
# The decoders raise all of these on damaged files.
_DAMAGE = (
    *(OSError, ValueError, SyntaxError, EOFError, TypeError, LookupError),
    *(RuntimeError, ArithmeticError, struct.error),
)
_UPRIGHT = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}

_Result = TypeVar("_Result")


def decode(path: Path, shape: Shape, scaling: Scaling) -> np.ndarray | str:
    """The image as uint8 of ``shape``, or the reason why it cannot be read."""
    image = open_image(path, scaling)
    return image if isinstance(image, str) else fit(image, shape)


def open_image(path: Path, scaling: Scaling) -> Image.Image | str:
    """The image in 8-bit RGB and upright, or the reason why it cannot be read."""
    return _reading(path, lambda file: _open(file, scaling))


def measure(path: Path) -> Extent | None:
    """The values of an image of more than 8 bits. None for any other, and for a bad file."""
    samples = _reading(path, deep.read_samples)
    if isinstance(samples, deep.Samples) and samples.is_deep:
        return intensity.extent(samples.colour)
    return None


def _reading(path: Path, read: Callable[[BinaryIO], _Result]) -> _Result | str:
    if not path.is_file():
        return "it is a broken link, or no ordinary file"
    try:
        # Given a path, Pillow maps a turned TIFF with its sides swapped.
        with path.open("rb") as file:
            start = file.read(32)
            file.seek(0)
            try:
                return read(file)
            except UserError:  # A package is missing, which is no reason to skip the file.
                raise
            except deep.Unsupported as error:
                return str(error)
            except Image.DecompressionBombError:
                return f"it is past the limit of {deep.MAX_PIXELS:,} pixels"
            except _DAMAGE as error:
                detail = "" if isinstance(error, UnidentifiedImageError) else str(error)
                return why_unreadable(start, detail)
    except OSError as error:
        return error.strerror or str(error)


class FittedStore(ImageStore):
    """Arrays of another shape, which are scaled and padded like image files as they are read."""

    def __init__(self, *parts: np.ndarray, shape: Shape) -> None:
        super().__init__(*parts)
        self.shape = (len(self), *shape)

    def __getitem__(self, rows: Tensor) -> Tensor:
        fitted = np.empty((len(rows), *self.shape[1:]), np.uint8)
        for row, pixels in enumerate(super().__getitem__(rows).numpy()):
            image = Image.fromarray(pixels[0] if len(pixels) == 1 else pixels.transpose(1, 2, 0))
            fitted[row] = fit(image.convert("RGB"), self.shape[1:])
        return torch.from_numpy(fitted)


def _open(file: BinaryIO, scaling: Scaling) -> Image.Image:
    if scaling.is_per_image:
        with suppress(UnidentifiedImageError):
            return _with_pillow(file, scaling)
        file.seek(0)
    if (samples := deep.read_samples(file)) is None:
        return _with_pillow(file, scaling)
    file.seek(0)
    orientation = samples.orientation or _orientation(Image.open(file, formats=["PNG"]))
    return _turned(_from_samples(samples, scaling), orientation)


def _with_pillow(file: BinaryIO, scaling: Scaling) -> Image.Image:
    with Image.open(file, formats=_FORMATS) as image:
        deep.check_pixels(*image.size)
        image.load()
        return upright_rgb(image, scaling)


def upright_rgb(image: Image.Image, scaling: Scaling) -> Image.Image:
    """A Pillow image of any mode as ``fit`` takes it."""
    orientation = _orientation(image)
    if image.mode.startswith(("I", "F")):  # Pillow's own conversion clips at 255.
        values = np.asarray(image, np.float32)
        if not np.isfinite(values).all():
            raise deep.Unsupported("some pixels are NaN or infinite")
        top = 1 if image.mode == "F" else 65535
        own = min(float(values.min()), 0), max(float(values.max()), top)
        image = Image.fromarray(intensity.to_eight_bits(values, scaling.range or own))
    return _turned(_opaque(image), orientation)


def _from_samples(samples: deep.Samples, scaling: Scaling) -> Image.Image:
    colour, alpha = samples.colour, samples.alpha
    if samples.is_deep:
        within = scaling.range or intensity.measured_range({"": intensity.extent(colour)})
        assert within is not None
        colour = intensity.to_eight_bits(colour, within)
    if colour.shape[2] == 2:  # Two stains, as red and green.
        colour = np.pad(colour, ((0, 0), (0, 0), (0, 1)))
    image = Image.fromarray(colour[..., 0] if colour.shape[2] == 1 else colour)
    if alpha is not None:
        opacity = intensity.to_eight_bits(alpha, (0, intensity.white(alpha.dtype)))
        image.putalpha(Image.fromarray(opacity))
    return _opaque(image)


def _orientation(image: Image.Image) -> int:
    """Pillow's ``exif_transpose`` writes every tag back, and fails on one of an odd type."""
    try:
        return int(image.getexif().get(ExifTags.Base.Orientation, 1))
    except _DAMAGE:
        return 1


def _turned(image: Image.Image, orientation: int) -> Image.Image:
    return image.transpose(_UPRIGHT[orientation]) if orientation in _UPRIGHT else image


def _opaque(image: Image.Image) -> Image.Image:
    if image.has_transparency_data:
        behind = Image.new("RGBA", image.size, _BEHIND_TRANSPARENCY)
        image = Image.alpha_composite(behind, image.convert("RGBA"))
    return image.convert("RGB")


def fit(image: Image.Image, shape: Shape) -> np.ndarray:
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
