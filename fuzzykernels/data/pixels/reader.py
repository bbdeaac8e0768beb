"""A version of the image reader: its settings, and which files it takes for images."""

import math
import re
from functools import cache
from pathlib import Path
from typing import NamedTuple

from fuzzykernels.errors import UserError

VERSION = 3
STACKS = ("max", "mean", "middle", "first", "channels")

Range = tuple[float, float]
# EPS would run Ghostscript on a user's file, as would an IPTC file that wraps one. Pillow only
# recognises the others, and has no decoder for them.
_LEFT_OUT = ("EPS", "IPTC", "BUFR", "GRIB", "HDF5", "MPEG", "WMF")
# What a stored run trained on, by its reader.
_FIRST = (".png", ".jpg", ".jpeg", ".tif", ".tiff", ".bmp")
_OF_READER: dict[int, tuple[str, ...]] = {1: _FIRST, 2: (*_FIRST, ".webp")}

_READ = {
    "PNG": rb"\x89PNG",
    "JPEG": rb"\xff\xd8",
    "TIFF": rb"II[*+]\0|MM\0[*+]",
    "BMP": rb"BM",
    "WebP": rb"RIFF.{4}WEBP",
    "GIF": rb"GIF8",
    "JPEG 2000": rb".{4}jP  |\xff\x4f\xff\x51",
    "Netpbm file": rb"P[1-6]\s",
}
_OTHERS = {
    "an AVIF": rb".{4}ftypavi",
    "a HEIC": rb".{4}ftyp(hei|mif)",
    "a JPEG XL": rb".{4}JXL |\xff\x0a",
    "a PDF or PostScript": rb"%PDF|%!PS",
    "an HTML, XML or SVG": rb"\s*<",
    "a Git LFS pointer": rb"version https://git-lfs",
}


class Reader(NamedTuple):
    """A run stores these, and keeps its ``version``.

    Version 1 scales each image by a range of its own. Up to version 2, only a first page is read.
    """

    range: Range | None = None  # black and white in images of more than 8 bits; None: their type's
    stack: str | None = None
    channels: tuple[int, ...] = ()  # counted from 1
    version: int = VERSION


def parse_range(text: str) -> Range:
    """The value of ``--intensity-range``."""
    try:
        low, high = map(float, text.split(","))
    except ValueError:
        low = high = math.nan
    if not 0 < high - low < math.inf:
        raise UserError(f"--intensity-range is {text!r}; give a low and a higher value, as 0,4095")
    return low, high


def parse_channels(text: str) -> tuple[int, ...]:
    """The value of ``--channels``."""
    try:
        numbers = tuple(map(int, text.split(",")))
    except ValueError:
        numbers = (0,)
    if min(numbers) < 1 or len(numbers) > 3:
        raise UserError(f"--channels is {text!r}; give up to three, counted from 1, as 1,2,4")
    return numbers


@cache
def formats(reader: int = VERSION) -> list[str]:
    """Pillow's names for the types that a version of the reader takes."""
    from PIL import Image  # The flags come from modules that import without Pillow.

    if reader in _OF_READER:
        return ["PNG", "JPEG", "TIFF", "BMP", "WEBP"]
    Image.init()
    return [name for name in Image.ID if name not in _LEFT_OUT]


@cache
def suffixes(usual: bool = False) -> tuple[str, ...]:
    """Those of the types that are read. A ``usual`` one has a media type, and so no other use."""
    from PIL import Image

    read = [name for name in (*formats(), "MPO") if name in Image.MIME or not usual]
    return tuple(each for each, name in Image.registered_extensions().items() if name in read)


def is_image(folder: Path, name: str, reader: int) -> bool:
    """By its suffix. A rare one must also open, as .pcd may be a point cloud and .fit a track."""
    from PIL import Image

    if name.lower().endswith(_OF_READER.get(reader) or suffixes(usual=True)):
        return True
    if reader in _OF_READER or not (
        name.lower().endswith(suffixes()) and (folder / name).is_file()
    ):
        return False
    try:
        Image.open(folder / name, formats=formats()).close()
    except Image.DecompressionBombError:
        return True
    except (OSError, ValueError, NotImplementedError):
        return False
    return True


def why_unreadable(start: bytes, detail: str) -> str:
    """``start`` is the file's first bytes, and ``detail`` what its decoder said, if anything."""
    if not start:
        return "it is empty"
    for kind, signature in _READ.items():
        if re.match(signature, start, re.DOTALL):
            return f"it is a damaged {kind}" + (f" ({detail})" if detail else "")
    if detail:
        return f"it is damaged ({detail})"
    for kind, signature in _OTHERS.items():
        if re.match(signature, start, re.DOTALL):
            return f"it is {kind} file, a kind that is not supported; convert it to PNG"
    return "it is no image that Pillow opens"
