"""What a page knows of each image that it shows."""

import base64
import io
import math
import warnings
from typing import Any

import numpy as np
import torch

from fuzzykernels.data.image_set import Split
from fuzzykernels.data.labels.votes import ANONYMOUS
from fuzzykernels.data.originals import Originals

_MOST_BYTES, _MOST_SIDE = 18_000_000, 512  # The page has to fit in an email.
_PIXELS_A_BYTE = 3  # of base64, in a usual picture
_LISTED, _MOST_NAMED = 4, 8


def describe_images(
    originals: Originals, rows: list[int], probabilities: np.ndarray
) -> dict[int, dict[str, Any]]:
    """By position in the data. ``probabilities`` has a row for each of ``rows``."""
    data, share = originals.data, _MOST_BYTES // max(len(rows), 1)
    votes = data.votes_on(torch.tensor(rows, dtype=torch.long))
    counts = votes.counts(len(rows), len(data.classes)).numpy()
    with warnings.catch_warnings(action="ignore"):  # Pillow's, of large images and odd metadata
        facts: dict[int, dict[str, Any]] = {
            row: {
                "name": data.names[row],
                "picture": _picture(originals, row, share),
                "split": str(Split(int(data.splits[row]))),
                "votes": _leading(counts[place]),
                "voters": [],
                "probabilities": _leading(probabilities[place]),
            }
            for place, row in enumerate(rows)
        }
    each = (tensor.tolist() for tensor in (votes.rows, votes.voters, votes.labels))
    for place, voter, label in zip(*each, strict=True):
        named = facts[rows[place]]["voters"]
        if votes.annotators[voter] != ANONYMOUS and len(named) < _MOST_NAMED:
            named.append((votes.annotators[voter], label))
    return facts


def _leading(values: np.ndarray) -> list[tuple[int, float]]:
    order = np.argsort(-values, kind="stable")[:_LISTED]
    return [(int(at), round(float(values[at]), 2)) for at in order if values[at] >= 0.005]


def _picture(originals: Originals, row: int, most_bytes: int) -> str:
    """Base64 WebP, which shrinks until it fits."""
    image = originals.picture(row, min(_MOST_SIDE, math.isqrt(most_bytes * _PIXELS_A_BYTE)))
    while image is not None:
        image.save(content := io.BytesIO(), "WEBP", quality=85, method=0)
        if len(text := base64.b64encode(content.getvalue()).decode()) <= most_bytes:
            return text
        side = int(0.93 * max(image.size) * math.sqrt(most_bytes / len(text)))
        image.thumbnail((side, side))
    return ""
