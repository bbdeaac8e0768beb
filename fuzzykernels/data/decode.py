"""Turn images of any kind and size into uint8 arrays of one shape."""

import os
import struct
import warnings
from collections.abc import Callable
from contextlib import nullcontext, suppress
from pathlib import Path
from typing import BinaryIO, NamedTuple, TypeVar

import numpy as np
import torch
from PIL import ExifTags, Image, UnidentifiedImageError
from torch import Tensor

from fuzzykernels.data.pixels import intensity, samples
from fuzzykernels.data.pixels.intensity import Extent
from fuzzykernels.data.pixels.reader import Reader, formats, why_unreadable
from fuzzykernels.data.pixels.samples import Samples
from fuzzykernels.data.store import ImageStore, Shape
from fuzzykernels.errors import UserError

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


class Unread(NamedTuple):
    """Why a file gave no picture."""

    reason: str
    question: str = ""  # for a sound file that has two readings, with the flag that settles it


class Fitted(NamedTuple):
    """An image as uint8 of a run's shape."""

    pixels: np.ndarray
    size: int  # of its longer side, before it was scaled


def decode(path: Path, shape: Shape, reader: Reader) -> Fitted | Unread:
    """The image at ``shape``."""
    image = open_image(path, reader)
    return image if isinstance(image, Unread) else fit(image, shape)


def open_image(file: Path | BinaryIO, reader: Reader) -> Image.Image | Unread:
    """The image in 8-bit RGB and upright."""
    return _reading(file, lambda opened: _open(opened, reader))


def measure(file: Path | BinaryIO, reader: Reader) -> Extent | None:
    """The values of an image of more than 8 bits. None for any other, and for a bad file."""
    found = _reading(file, lambda opened: samples.read_samples(opened, reader))
    return (
        intensity.extent(found.colour, found.no_data)
        if isinstance(found, Samples) and found.is_deep
        else None
    )


def read_one(image: Path | Image.Image, shape: Shape, reader: Reader) -> Fitted:
    """A new image for a finished run, from its file wherever Pillow's copy may hold less."""
    needs_check = reader.range is None and reader.version > 1
    with warnings.catch_warnings(action="ignore"):
        if (file := image if isinstance(image, Path) else _file_of(image)) is None:
            assert isinstance(image, Image.Image)
            return fit(_in_memory(image, reader, needs_check), shape)
        if needs_check and (values := measure(file, reader)):
            intensity.check_type_range([values])
        if isinstance(found := open_image(file, reader), Unread):
            name = file if isinstance(file, Path) else "the image"
            raise UserError(f"cannot read {name}: {'. '.join(filter(None, found))}")
    return fit(found, shape)


def _file_of(image: Image.Image) -> Path | BinaryIO | None:
    """The file that ``image`` was opened from, unless it has been changed or moved to a frame."""
    name, stream = getattr(image, "filename", ""), getattr(image, "fp", None)
    file = Path(os.fsdecode(name)) if name else stream
    if file is None or image.tell() > (image.format == "PSD"):  # Its frames count from 1.
        return None
    with suppress(*_DAMAGE), Image.open(file, formats=formats()) as stored:
        is_alike = (stored.size, stored.mode) == (image.size, image.mode)
        if is_alike and (getattr(image, "tile", None) or stored.tobytes() == image.tobytes()):
            return file
    return None


def _in_memory(image: Image.Image, reader: Reader, needs_check: bool) -> Image.Image:
    deep = samples.deep_samples(image)
    if deep is None and reader.range is not None:
        raise UserError(
            "the run has a range for images of more than 8 bits, and Pillow may have cut this one "
            "to 8; pass its path, or what Image.open gives, unchanged"
        )
    if deep and needs_check and (values := intensity.extent(deep.colour)):
        intensity.check_type_range([values])
    return _upright_rgb(image, reader)


def _reading(file: Path | BinaryIO, read: Callable[[BinaryIO], _Result]) -> _Result | Unread:
    if isinstance(file, Path) and not file.is_file():
        return Unread("it is a broken link, or no ordinary file")
    try:
        # Given a path, Pillow maps a turned TIFF with its sides swapped.
        with file.open("rb") if isinstance(file, Path) else nullcontext(file) as opened:
            opened.seek(0)
            start = opened.read(32)
            opened.seek(0)
            try:
                return read(opened)
            except UserError as error:  # A package is missing, which is no reason to skip the file.
                raise UserError(f"cannot read {file}: {error}") from error
            except samples.Unsupported as error:
                return Unread(*error.args)
            except Image.DecompressionBombError:
                return Unread(f"it is past the limit of {samples.MAX_PIXELS:,} pixels")
            except _DAMAGE as error:
                detail = "" if isinstance(error, UnidentifiedImageError) else str(error)
                return Unread(why_unreadable(start, detail))
    except OSError as error:
        return Unread(error.strerror or str(error))


class FittedStore(ImageStore):
    """Arrays of another shape, which are scaled and padded like image files as they are read."""

    def __init__(self, *parts: np.ndarray, shape: Shape) -> None:
        super().__init__(*parts)
        self.shape = (len(self), *shape)

    def __getitem__(self, rows: Tensor) -> Tensor:
        fitted = np.empty((len(rows), *self.shape[1:]), np.uint8)
        for row, pixels in enumerate(super().__getitem__(rows).numpy()):
            image = Image.fromarray(pixels[0] if len(pixels) == 1 else pixels.transpose(1, 2, 0))
            fitted[row] = fit(image.convert("RGB"), self.shape[1:]).pixels
        return torch.from_numpy(fitted)


def _open(file: BinaryIO, reader: Reader) -> Image.Image:
    if reader.version == 1:
        with suppress(UnidentifiedImageError):
            return _with_pillow(file, reader)
        file.seek(0)
    if (found := samples.read_samples(file, reader)) is None:
        return _with_pillow(file, reader)
    orientation = found.orientation or _orientation(Image.open(file, formats=formats()))
    return _turned(_from_samples(found, reader), orientation)


def _with_pillow(file: BinaryIO, reader: Reader) -> Image.Image:
    with Image.open(file, formats=formats(reader.version)) as image:
        samples.check_pixels(*image.size)
        return _upright_rgb(image, reader)


def _upright_rgb(image: Image.Image, reader: Reader) -> Image.Image:
    image.load()
    if (deep := samples.deep_samples(image)) is None:
        return _turned(samples.opaque(image), _orientation(image))
    if reader.version == 1 and reader.range is None:
        values, top = deep.colour.astype(np.float32), 1 if image.mode == "F" else 65535
        deep = deep._replace(colour=values)
        reader = reader._replace(range=(min(float(values.min()), 0), max(float(values.max()), top)))
    return _turned(_from_samples(deep, reader), _orientation(image))


def _from_samples(found: Samples, reader: Reader) -> Image.Image:
    colour, alpha = found.colour, found.alpha
    if found.is_deep:
        within = reader.range or (0, intensity.white(colour.dtype))
        if reader.version == 1 and reader.range is None and (own := intensity.extent(colour)):
            within = intensity.measured_range([own])
        colour = intensity.to_eight_bits(colour, within)
    if colour.shape[2] == 2:  # Two stains, as red and green.
        colour = np.pad(colour, ((0, 0), (0, 0), (0, 1)))
    image = Image.fromarray(colour[..., 0] if colour.shape[2] == 1 else colour)
    if alpha is not None:
        opacity = intensity.to_eight_bits(alpha, (0, intensity.white(alpha.dtype)))
        image.putalpha(Image.fromarray(opacity))
    return samples.opaque(image)


def _orientation(image: Image.Image) -> int:
    """Pillow's ``exif_transpose`` writes every tag back, and fails on one of an odd type."""
    try:
        return int(image.getexif().get(ExifTags.Base.Orientation, 1))
    except _DAMAGE:
        return 1


def _turned(image: Image.Image, orientation: int) -> Image.Image:
    return image.transpose(_UPRIGHT[orientation]) if orientation in _UPRIGHT else image


def fit(image: Image.Image, shape: Shape) -> Fitted:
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
    pixels = np.atleast_3d(np.asarray(fitted.convert("L") if channels == 1 else fitted))
    return Fitted(pixels.transpose(2, 0, 1), max(image.size))


def _background(image: Image.Image) -> tuple[int, ...]:
    pixels = np.asarray(image)
    border = np.concatenate([pixels[0], pixels[-1], pixels[:, 0], pixels[:, -1]])
    return tuple(np.median(border, axis=0).astype(int).tolist())
