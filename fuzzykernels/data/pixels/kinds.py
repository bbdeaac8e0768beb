"""What a file is, by its first bytes, for the message about one that cannot be read."""

import re

READ = "PNG, JPEG, TIFF, BMP or WebP"

_READ = {
    "PNG": rb"\x89PNG",
    "JPEG": rb"\xff\xd8",
    "TIFF": rb"II[*+]\0|MM\0[*+]",
    "BMP": rb"BM",
    "WebP": rb"RIFF.{4}WEBP",
}
_OTHERS = {
    "a GIF": rb"GIF8",
    "an AVIF": rb".{4}ftypavi",
    "a HEIC": rb".{4}ftyp(hei|mif)",
    "a JPEG 2000": rb".{4}jP  |\xff\x4f\xff\x51",
    "a JPEG XL": rb".{4}JXL |\xff\x0a",
    "a PDF": rb"%PDF",
    "an HTML, XML or SVG": rb"\s*<",
    "a Git LFS pointer": rb"version https://git-lfs",
}


def why_unreadable(start: bytes, detail: str) -> str:
    """``start`` is the file's first bytes, and ``detail`` what its decoder said, if anything."""
    if not start:
        return "it is empty"
    for kind, signature in _READ.items():
        if re.match(signature, start, re.DOTALL):
            return f"it is a damaged {kind}" + (f" ({detail})" if detail else "")
    for kind, signature in _OTHERS.items():
        if re.match(signature, start, re.DOTALL):
            return f"it is {kind} file, a kind that is not supported; convert it to PNG"
    return f"it is no {READ} file"
