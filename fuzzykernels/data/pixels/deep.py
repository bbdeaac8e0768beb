"""Images that Pillow would clip, wrap or refuse: 16-bit, signed, float, or of two channels."""

from typing import BinaryIO, NamedTuple

import numpy as np

from fuzzykernels.data.packages import require

MAX_PIXELS = 50_000_000

_PNG, _PNG_DEPTH = b"\x89PNG", 24
_TIFF = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
_WHITE_IS_ZERO, _BLACK_IS_ZERO, _RGB = range(3)
_ALPHA = (1, 2)  # among a TIFF's extra samples
_ORIENTATION = 0x0112


class Unsupported(ValueError):
    """A sound file of a kind that is not read."""


class Samples(NamedTuple):
    """An image's values as its file has them."""

    colour: np.ndarray  # (height, width, 1 to 3)
    alpha: np.ndarray | None
    orientation: int  # as EXIF numbers it

    @property
    def is_deep(self) -> bool:
        """Whether the values need a range to become 8 bits."""
        return self.colour.dtype != np.uint8


def check_pixels(width: int, height: int) -> None:
    """Refuse an image past the limit, before it is decoded."""
    if width * height > MAX_PIXELS:
        raise Unsupported(f"{width} x {height} is past the limit of {MAX_PIXELS:,} pixels")


def read_samples(file: BinaryIO) -> Samples | None:
    """None for any file that Pillow reads right."""
    start = file.read(_PNG_DEPTH + 1)
    file.seek(0)
    if start.startswith(_PNG) and start[_PNG_DEPTH:] == b"\x10":
        check_pixels(int.from_bytes(start[16:20]), int.from_bytes(start[20:24]))
        return _png(file)
    return _tiff(file) if start.startswith(_TIFF) else None


def _png(file: BinaryIO) -> Samples:
    require(f"the 16-bit PNG {file.name}", "imagecodecs")
    import imagecodecs

    values = np.atleast_3d(imagecodecs.png_decode(file.read()))
    if values.shape[2] in (2, 4):
        return Samples(values[..., :-1], values[..., -1], 0)
    return Samples(values, None, 0)


def _tiff(file: BinaryIO) -> Samples | None:
    require(f"the TIFF {file.name}", "tifffile")
    import tifffile

    with tifffile.TiffFile(file) as tiff:
        page = tiff.pages.first
        has_alpha = any(each in _ALPHA for each in page.extrasamples)
        channels = page.samplesperpixel - has_alpha
        is_plain = page.dtype in (np.uint8, np.bool_) and (
            page.photometric == _RGB or channels == 1
        )
        if is_plain or page.photometric not in (_WHITE_IS_ZERO, _BLACK_IS_ZERO, _RGB):
            return None
        if page.dtype is None or page.dtype.kind not in "uif" or page.imagedepth > 1:
            raise Unsupported("it is a TIFF of a volume, or of a type of number that is not read")
        if channels > 3:
            raise Unsupported(f"it is a TIFF of {channels} channels, and at most 3 are read")
        check_pixels(page.imagewidth, page.imagelength)
        try:
            values = page.asarray(maxworkers=1)
        except (ImportError, NotImplementedError, ValueError) as error:
            # tifffile has a few codecs of its own. Only its words tell a lacking one from damage.
            if isinstance(error, ImportError) or "imagecodecs" in str(error):
                require(f"the encoding of {file.name}", "imagecodecs")
            raise
        values = np.moveaxis(values, 0, 2) if page.axes == "SYX" else np.atleast_3d(values)
        colour = values[..., :channels]
        if page.photometric == _WHITE_IS_ZERO:
            colour = 1 - colour if colour.dtype.kind == "f" else ~colour
        if not np.isfinite(colour).all():
            raise Unsupported("some pixels are NaN or infinite")
        alpha = values[..., -1] if has_alpha else None
        return Samples(colour, alpha, int(page.tags.valueof(_ORIENTATION, 1)))
