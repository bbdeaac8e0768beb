"""A page as one file that opens offline, and what it knows of each image that it shows."""

import base64
import io
import math
import warnings
from datetime import date
from pathlib import Path
from typing import Any

import jinja2
import numpy as np
import torch

import fuzzykernels as fk
from fuzzykernels.data.image_set import ImageSet, Split
from fuzzykernels.data.originals import Originals
from fuzzykernels.files import write_bytes
from fuzzykernels.tables import counted

_MOST_BYTES, _MOST_SIDE = 18_000_000, 512  # The page has to fit in an email.
_PIXELS_A_BYTE = 3  # of base64, in a usual picture
_LISTED = 4


def render(template: str, path: Path, **variables: Any) -> None:
    """``variables`` has the ``title``, and the ``content`` that the scripts read."""
    templates = jinja2.Environment(
        loader=jinja2.FileSystemLoader(
            [Path(__file__).with_name(n) for n in ("layout", "scripts")]
        ),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.filters["count"] = "{:,}".format
    templates.filters["counted"] = counted
    usual = {"day": date.today(), "release": fk.__version__}
    page = templates.get_template(template).render(usual | variables)
    write_bytes(path, page.encode("utf-8", "backslashreplace"))


def describe_images(
    data: ImageSet, originals: Originals | None, rows: list[int], probabilities: np.ndarray
) -> dict[int, dict[str, Any]]:
    """By position in the data, and with no annotator. ``probabilities`` are those of ``rows``."""
    share, hashes = _MOST_BYTES // max(len(rows), 1), data.images.hashes
    votes = data.votes_on(torch.tensor(rows, dtype=torch.long))
    counts = votes.counts(len(rows), len(data.classes)).numpy()
    guesses = {row: each[:2] for row, each in data.facts.items() if each.is_by_machine}
    with warnings.catch_warnings(action="ignore"):  # Pillow's, of large images and odd metadata
        return {
            row: {
                "name": data.names[row],
                "picture": _picture(originals, hashes[row], share) if originals else "",
                "split": str(Split(int(data.splits[row]))),
                "votes": []
                if data.before_records and row in guesses
                else _leading(counts[place], None),
                "guess": guesses.get(row),
                "probabilities": _leading(probabilities[place]),
            }
            for place, row in enumerate(rows)
        }


def tally_title(data: ImageSet) -> str:
    """A folder's class is no vote, nor is a share that was generated or worked out."""
    if data.cast is None:
        return "Labels"
    return "Votes" if bool((data.cast.weights % 1 == 0).all()) else "Label shares"


def _leading(values: np.ndarray, most: int | None = _LISTED) -> list[tuple[int, float]]:
    order = np.argsort(-values, kind="stable")[:most]
    least = 0.005 if most else 0
    return [(int(at), round(float(values[at]), 3)) for at in order if values[at] > least]


def _picture(originals: Originals, content: bytes, most_bytes: int) -> str:
    """Base64 WebP, which shrinks until it fits."""
    image = originals.picture(content, min(_MOST_SIDE, math.isqrt(most_bytes * _PIXELS_A_BYTE)))
    while image is not None:
        image.save(file := io.BytesIO(), "WEBP", quality=85, method=0)
        if len(text := base64.b64encode(file.getvalue()).decode()) <= most_bytes:
            return text
        side = int(0.93 * max(image.size) * math.sqrt(most_bytes / len(text)))
        image.thumbnail((side, side))
    return ""
