"""The values of images that Pillow would clip, cut to one page, or refuse."""

import math
from collections.abc import Callable
from functools import reduce
from typing import Any, BinaryIO, NamedTuple

import numpy as np
from PIL import Image
from PIL.ImageFile import ImageFile

from fuzzykernels.data.packages import require
from fuzzykernels.data.pixels.intensity import white
from fuzzykernels.data.pixels.reader import STACKS, Reader, formats

MAX_PIXELS = 50_000_000
MAX_STACK_PIXELS = 10 * MAX_PIXELS

_PNG, _PNG_DEPTH, _JPEG = b"\x89PNG", 24, b"\xff\xd8"
_TIFF = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
_WHITE_IS_ZERO, _BLACK_IS_ZERO, _RGB = range(3)
_ALPHA = (1, 2)  # among a TIFF's extra samples
_ORIENTATION, _GDAL_NODATA = 0x0112, 42113
_CODESTREAM, _FIRST_DEPTH = b"\xff\x4f\xff\x51", 42  # of JPEG 2000


class Unsupported(ValueError):
    """A sound file of a kind that is not read."""


class Ambiguous(Unsupported):
    """A file with two readings. ``args`` are what it holds, and the question for all like it."""


class Samples(NamedTuple):
    """An image's values as its file has them."""

    colour: np.ndarray  # (height, width, 1 to 3)
    alpha: np.ndarray | None
    orientation: int | None  # as EXIF numbers it; None if Pillow is to be asked
    no_data: float = math.nan  # the value that the file says is no measurement

    @property
    def is_deep(self) -> bool:
        """Whether the values need a range to become 8 bits."""
        return self.colour.dtype != np.uint8


def check_pixels(width: int, height: int, planes: int = 1) -> None:
    """Refuse an image past the limit, before it is decoded."""
    if width * height > MAX_PIXELS:
        raise Unsupported(f"{width} x {height} is past the limit of {MAX_PIXELS:,} pixels")
    if width * height * planes > MAX_STACK_PIXELS:
        raise Unsupported(f"its {planes:,} pages are past the limit of {MAX_STACK_PIXELS:,} pixels")


def read_samples(file: BinaryIO, reader: Reader) -> Samples | None:
    """None for any file that Pillow reads right."""
    start = file.read(_PNG_DEPTH + 1)
    file.seek(0)
    if start.startswith(_JPEG):  # Its further pictures are previews and depth maps.
        return None
    if start.startswith(_TIFF):
        return _tiff(file, reader)
    if start.startswith(_PNG) and start[_PNG_DEPTH:] == b"\x10":
        check_pixels(int.from_bytes(start[16:20]), int.from_bytes(start[20:24]))
        return _deep_png(file)
    with Image.open(file, formats=formats(reader.version)) as image:
        # The first frame of a Photoshop file is all of its layers together.
        is_whole = reader.version > 2 and image.format != "PSD"
        if (frames := getattr(image, "n_frames", 1) if is_whole else 1) > 1:
            return _frames(image, list(range(frames)), reader)
        check_pixels(*image.size)
        return _deep_colour(image, file) if image.mode == "RGB" else deep_samples(image)


def _deep_colour(image: ImageFile, file: BinaryIO) -> Samples | None:
    """Of PPM and JPEG 2000 files, whose colour Pillow cuts to 8 bits."""
    if image.format == "PPM":
        decoder, _, offset, arguments = image.tile[0]
        if decoder == "ppm" and isinstance(arguments, tuple) and (top := arguments[-1]) > 255:
            file.seek(offset)
            values = np.frombuffer(file.read(6 * image.width * image.height), ">u2")
            values = (values * (65535 / top)).round().astype(np.uint16)  # as Pillow does in grey
            return Samples(values.reshape(image.height, image.width, 3), None, 1)
    elif image.format == "JPEG2000":
        file.seek(0)
        content = file.read()
        if (bits := content[content.index(_CODESTREAM) + _FIRST_DEPTH] + 1) in range(9, 17):
            require("a JPEG 2000 of more than 8 bits", "imagecodecs")
            import imagecodecs

            return Samples(imagecodecs.jpeg2k_decode(content) << (16 - bits), None, 1)
    return None


def deep_samples(image: Image.Image) -> Samples | None:
    """Of a Pillow image of more than 8 bits, which Pillow's own conversion would clip at 255."""
    if not image.mode.startswith(("I", "F")):
        return None
    values = np.asarray(image)
    if image.mode == "I" and image.format in ("PPM", "PNG"):  # These have 16 bits at most.
        values = values.astype(np.uint16)
    return Samples(_finite(values)[..., None], None, None)


def _finite(values: np.ndarray) -> np.ndarray:
    if not np.isfinite(values).all():
        raise Unsupported("some pixels are NaN or infinite")
    return values


def _flattened(count: int, plane: Callable[[int], np.ndarray], reader: Reader) -> np.ndarray:
    """One picture of at most three channels, from planes of (height, width, channels)."""
    if count > 1 and reader.stack is None:
        raise Ambiguous(
            f"it is a stack of {count:,} planes",
            f"Images with several pages or frames, which may be depths, times or channels; say "
            f"how to make one picture of them with --stack {'|'.join(STACKS)}",
        )
    values = plane(count // 2 if reader.stack == "middle" else 0)

    def like_the_first(number: int) -> np.ndarray:
        if (other := plane(number)).shape != values.shape or other.dtype != values.dtype:
            raise Unsupported("its pages differ in size or type, which --stack first allows")
        return other

    rest = map(like_the_first, range(1, count))
    if reader.stack == "max":
        values = reduce(np.maximum, rest, values)
    elif reader.stack == "mean" and count > 1:
        mean = reduce(np.add, rest, values.astype(np.float64)) / count
        values = (mean if values.dtype.kind == "f" else mean.round()).astype(values.dtype)
    elif reader.stack == "channels":
        values = np.concatenate([values, *rest], 2)
    if (channels := values.shape[2]) <= 3:
        return values
    if not reader.channels or max(reader.channels) > channels:
        raise Ambiguous(
            f"it has {channels} channels",
            "Images with more than three channels; choose up to three that they have, as "
            "--channels 1,2,4",
        )
    return values[..., [number - 1 for number in reader.channels]]


def _frames(image: Image.Image, frames: list[int], reader: Reader) -> Samples:
    def plane(number: int) -> np.ndarray:
        image.seek(frames[number])
        check_pixels(*image.size, len(frames))
        deep = deep_samples(image)
        values = np.asarray(opaque(image)) if deep is None else deep.colour
        is_grey = reader.stack == "channels" and (values == values[..., :1]).all()
        return values[..., :1] if is_grey else values

    return Samples(_flattened(len(frames), plane, reader), None, None)


def opaque(image: Image.Image) -> Image.Image:
    """In RGB, over grey, against which both dark and light objects show."""
    if image.has_transparency_data:
        behind = Image.new("RGBA", image.size, (128, 128, 128, 255))
        image = Image.alpha_composite(behind, image.convert("RGBA"))
    return image.convert("RGB")


def _deep_png(file: BinaryIO) -> Samples:
    require("a 16-bit PNG", "imagecodecs")
    import imagecodecs

    values = np.atleast_3d(imagecodecs.png_decode(file.read()))
    if values.shape[2] in (2, 4):
        return Samples(values[..., :-1], values[..., -1], None)
    return Samples(values, None, None)


def _tiff(file: BinaryIO, reader: Reader) -> Samples | None:
    require("a TIFF", "tifffile")
    import tifffile

    # An OME-TIFF may name other files, which are images of their own.
    with tifffile.TiffFile(file, _multifile=False) as tiff:
        parts = _pictures(tiff.series) if reader.version > 2 else [tiff.pages.first]
        page = parts[0].keyframe
        pages = [math.prod(part.shape) // math.prod(part.keyframe.shape) for part in parts]
        # tifffile calls a fourth sample alpha, unless it is told otherwise.
        has_alpha = any(each in _ALPHA for each in page.extrasamples) and not reader.channels
        shown = (1, 3) if page.photometric == _RGB else (1,)
        is_plain = page.dtype in (np.uint8, np.bool_) and (
            page.samplesperpixel - has_alpha in shown
            or (page.photometric == _RGB and reader.version < 3)
        )
        is_lone = sum(pages) == page.imagedepth == 1 and page is tiff.pages.first
        is_for_pillow = page.photometric not in (_WHITE_IS_ZERO, _BLACK_IS_ZERO, _RGB)
        if is_lone and (is_plain or is_for_pillow):
            return None
        # ImageJ's palette is only how it shows the values.
        if is_for_pillow and not (tiff.is_imagej and "C" in parts[0].axes):
            file.seek(0)
            frames = [each.index for part in parts for each in part.pages if each is not None]
            return _frames(Image.open(file, formats=["TIFF"]), frames, reader)
        if page.dtype is None or page.dtype.kind not in "buif":
            raise Unsupported("it is a TIFF of a type of number that is not read")
        for part in parts:
            check_pixels(part.keyframe.imagewidth, part.keyframe.imagelength, sum(pages))
        planes = [plane for part in parts for plane in _planes(part)]
        if has_alpha and reader.version > 2 and _is_a_measurement(planes[0][..., -1]):
            has_alpha = False
        channels = slice(-1 if has_alpha else None)
        colour = _flattened(len(planes), lambda at: planes[at][..., channels], reader)
        alpha = None
        if has_alpha:  # A stack is as opaque as its most opaque plane.
            alpha = np.max([each[..., -1] for each in planes if each.shape == planes[0].shape], 0)
        no_data = float(page.tags.valueof(_GDAL_NODATA, math.nan))
        return Samples(colour, alpha, int(page.tags.valueof(_ORIENTATION, 1)), no_data)


def _is_a_measurement(alpha: np.ndarray) -> bool:
    """True alpha is opaque somewhere, and never more."""
    return float(alpha.max()) not in (0, white(alpha.dtype))


def _pictures(series: list[Any]) -> list[Any]:
    """A TIFF's series, but for masks, thumbnails and the smaller levels of a pyramid."""
    sizes = [(each.keyframe.imagewidth, each.keyframe.imagelength) for each in series]
    width, height = max(sizes, key=math.prod)
    return [
        each
        for each, (across, down) in zip(series, sizes, strict=True)
        if not (each.keyframe.is_reduced or each.keyframe.is_mask)
        and (2 * across > width + 1 or 2 * down > height + 1)
    ] or series[:1]


def _planes(part: Any) -> np.ndarray:
    """A series or a page as (planes, height, width, channels)."""
    try:
        values = part.asarray(maxworkers=1)
    except (ImportError, NotImplementedError, ValueError) as error:
        # tifffile has a few codecs of its own. Only its words tell a lacking one from damage.
        if isinstance(error, ImportError) or "imagecodecs" in str(error):
            require("the encoding of this TIFF", "imagecodecs")
        raise
    if values.dtype == np.bool_:
        values = values * np.uint8(255)
    if part.keyframe.photometric == _WHITE_IS_ZERO:
        values = 1 - values if values.dtype.kind == "f" else ~values
    last = [part.axes.index(axis) for axis in "YXCS" if axis in part.axes]
    values = np.moveaxis(_finite(values), last, range(-len(last), 0))
    picture = values.shape[-len(last) :]
    return values.reshape(-1, *picture[:2], math.prod(picture[2:]))
