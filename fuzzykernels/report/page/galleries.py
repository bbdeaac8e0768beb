"""The images that the report shows, and the clusters that they stand for."""

import base64
import io
import math
from typing import Any

import numpy as np
import torch
from PIL import Image

from fuzzykernels.data.image_set import UNKNOWN
from fuzzykernels.data.store import ImageStore
from fuzzykernels.report.finished import FinishedRun

_DOUBTFUL, _PER_KIND, _MOST_OTHERS = 48, 12, 36
_MOST_IMAGES, _MOST_BYTES, _MOST_SIDE = 8192, 16_000_000, 96  # The page has to fit in an email.
_MIX_CLASSES = 4


def describe(run: FinishedRun) -> dict[str, Any]:
    """What the page's script reads. Images go by their position in the data."""
    classes, sure = run.data.classes, run.sure_labels()
    confidence = run.confidence if classes else run.cluster_confidence
    doubtful = np.argsort(confidence, kind="stable")[:_DOUBTFUL].tolist()
    clusters = [] if run.cluster is None else _clusters(run, run.cluster, sure)
    rows = sorted({*doubtful, *(row for each in clusters for row in _gallery(each))})
    images = {
        row: {
            "name": run.data.names[row],
            "picture": picture,
            "label": int(sure[row]),
            "predicted": int(run.predicted[row]),
            "confidence": round(float(confidence[row]), 2),
        }
        for row, picture in zip(rows, _thumbnails(run.data.images, rows), strict=True)
    }
    return {
        "run": run.identity,
        "size": len(sure),
        "classes": classes,
        "doubtful": doubtful,
        "clusters": clusters,
        "images": images,
    }


def _gallery(cluster: dict[str, Any]) -> list[int]:
    return cluster["typical"] + cluster["borderline"] + cluster["others"]


def _clusters(run: FinishedRun, assigned: np.ndarray, sure: np.ndarray) -> list[dict[str, Any]]:
    numbers, sizes = np.unique(assigned, return_counts=True)
    by_sureness = np.lexsort((-run.cluster_confidence, assigned))
    room, random = _MOST_IMAGES // len(numbers), np.random.RandomState(0)
    clusters = []
    for number, members in zip(numbers, np.split(by_sureness, sizes.cumsum()[:-1]), strict=True):
        each = min(_PER_KIND, room // 2, -(-len(members) // 2))
        typical, rest = members[:each], members[each:][::-1]
        others = random.permutation(rest[each:])[: min(_MOST_OTHERS, room - 2 * each)]
        mix, unsure = _vote_mix(run, members, sure), int((sure[members] == UNKNOWN).sum())
        agreement = mix[0][1] if mix else 0 if run.data.classes else 1
        confidence = float(run.cluster_confidence[members].mean())
        clusters.append(
            {
                "number": int(number),
                "size": len(members),
                "unsure": unsure,
                "mapped": run.mapped_class(number),
                "mix": mix,
                "attention": round(unsure * (1 - agreement * confidence), 2),
                "typical": typical.tolist(),
                "borderline": rest[:each].tolist(),
                "others": others.tolist(),
            }
        )
    return sorted(clusters, key=lambda each: (-each["attention"], -each["size"]))


def _vote_mix(run: FinishedRun, members: np.ndarray, sure: np.ndarray) -> list[tuple[int, float]]:
    """The leading classes and their shares. Each image with any vote has the same weight."""
    if run.data.votes is None:
        totals = np.bincount(sure[members][sure[members] != UNKNOWN]).astype(float)
    else:
        votes = run.data.votes.numpy()[members]
        totals = (votes / np.maximum(votes.sum(1, keepdims=True), 1e-30)).sum(0)
    leading = np.argsort(-totals, kind="stable")[:_MIX_CLASSES]
    return [(int(at), round(float(totals[at] / totals.sum()), 3)) for at in leading if totals[at]]


def _thumbnails(store: ImageStore, rows: list[int]) -> list[str]:
    """Base64 WebP. Each shrinks until it fits its even share of the bytes."""
    if not store.holds_pixels:
        return [""] * len(rows)
    share = _MOST_BYTES // len(rows)
    return [_thumbnail(store[row][0], share) for row in torch.tensor(rows)[:, None]]


def _thumbnail(pixels: torch.Tensor, most_bytes: int) -> str:
    image = Image.fromarray(pixels.permute(1, 2, 0).squeeze(2).numpy())
    # Even noise takes little more than a byte a pixel, so a second try is rare.
    side = min(_MOST_SIDE, max(image.size), math.isqrt(most_bytes * 3 // 4))
    while True:
        image.thumbnail((side, side))
        image.save(content := io.BytesIO(), "WEBP", quality=85, method=0)
        if len(text := base64.b64encode(content.getvalue()).decode()) <= most_bytes:
            return text
        side = side * 3 // 4
