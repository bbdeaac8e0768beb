"""Each class's scores, and which classes the model takes for which."""

import re
from collections.abc import Sequence
from typing import Any

import numpy as np

from fuzzykernels.report.finished import FinishedRun

_MOST_SIDES, _LARGEST = 60, 10
_PICTURES, _PICTURES_A_CELL = 1200, 24
_NAMES, _NAMES_A_CELL = 10_000, 200
_OTHERS = -1

_Cells = dict[str, dict[str, Any]]
_FITS = 24  # characters


def describe_confusion(run: FinishedRun) -> tuple[dict[str, Any] | None, _Cells]:
    """For the template, and for the script each cell's images.

    Beyond 60 classes, those in fewest errors share a row and a column, so that no error is lost.
    """
    rows, predicted = run.scored()
    if not len(rows):
        return None, {}
    classes, truth = run.data.classes, run.data.truth.numpy()[rows]
    is_right = truth == predicted
    true, claimed, hits = (
        np.bincount(each, minlength=len(classes)) for each in (truth, predicted, truth[is_right])
    )
    sides = list(range(len(classes)))
    if len(sides) > _MOST_SIDES:
        involved = np.argsort(2 * hits - true - claimed, kind="stable")[: _MOST_SIDES - 1]
        sides = [*sorted(involved.tolist()), _OTHERS]
    names = dict(enumerate(classes)) | {_OTHERS: f"{len(classes) - len(sides) + 1:,} other classes"}
    short = names | dict(enumerate(short_names(classes)))
    side_of = np.where(np.isin(np.arange(len(classes)), sides), np.arange(len(classes)), _OTHERS)

    errors = _grouped(rows[~is_right], truth[~is_right], predicted[~is_right])
    largest = sorted(errors, key=lambda pair: -len(errors[pair]))[:_LARGEST]
    # Among the other classes, only the errors are counted.
    kept = ~is_right | (side_of[truth] != _OTHERS)
    members = _grouped(rows[kept], side_of[truth[kept]], side_of[predicted[kept]])
    totals = dict(enumerate(true.tolist())) | {_OTHERS: int(true[side_of == _OTHERS].sum())}
    cells = {}
    for (known, guess), own in (members | {pair: errors[pair] for pair in largest}).items():
        is_hit = known == guess != _OTHERS
        pictured = min(_PICTURES_A_CELL, _PICTURES // len(members))
        pictured = _PICTURES_A_CELL if (known, guess) in largest else pictured
        named = own[pictured : pictured + min(_NAMES_A_CELL, _NAMES // len(members))]
        cells[known, guess] = {
            "key": f"{known} {guess}",
            "title": f"{names[known]}, "
            + ("predicted rightly" if is_hit else f"predicted as {names[guess]}"),
            "count": len(own),
            "is_right": is_hit,
            "shade": round(8 + 47 * (len(own) / totals[known]) ** 0.5),
            "rows": own[:pictured],
            "names": [run.data.names[row] for row in named],
        }
    shown = {
        "errors": int((~is_right).sum()),
        "kinds": len(errors),
        "classes": [
            {"name": name, "images": int(images), "scores": _scores(right, images, guessed)}
            for name, right, images, guessed in zip(classes, hits, true, claimed, strict=True)
        ],
        "largest": [cells[pair] for pair in largest],
        "sides": [
            {"number": "…" if at == _OTHERS else at + 1, "name": names[at], "short": short[at]}
            for at in sides
        ],
        "matrix": [[cells.get((known, guess)) for guess in sides] for known in sides],
    }
    parts = ("title", "count", "rows", "names")
    return shown, {each["key"]: {name: each[name] for name in parts} for each in cells.values()}


def _grouped(
    rows: np.ndarray, truth: np.ndarray, predicted: np.ndarray
) -> dict[tuple[int, int], list[int]]:
    groups: dict[tuple[int, int], list[int]] = {}
    for row, known, guess in zip(rows.tolist(), truth.tolist(), predicted.tolist(), strict=True):
        groups.setdefault((known, guess), []).append(row)
    return groups


def _scores(hits: int, images: int, claimed: int) -> list[float | None]:
    """Precision, recall and F1, where there is anything to divide by."""
    pairs = (hits, claimed), (hits, images), (2 * hits, images + claimed)
    return [100 * float(part / whole) if whole else None for part, whole in pairs]


def short_names(classes: Sequence[str]) -> list[str]:
    """A long name starts at the last word that it shares with another, as lineages end apart."""
    order, short = sorted(classes), {}
    for place, name in enumerate(order):
        near = (other for other in order[max(place - 1, 0) : place + 2] if other != name)
        shared = max((_shared(name, other) for other in near), default=0)
        starts = [word.start() for word in re.finditer(r"[^\W_]+", name[: shared + 1])]
        start = next((at for at in starts[-2:] if shared - at < _FITS / 1.5), shared - _FITS // 3)
        short[name] = f"…{name[start:]}" if len(name) > _FITS and start > 0 else name
    is_clear = len(set(short.values())) == len(short)
    return [short[name] if is_clear else name for name in classes]


def _shared(name: str, other: str) -> int:
    differing = (at for at, (a, b) in enumerate(zip(name, other, strict=False)) if a != b)
    return next(differing, min(len(name), len(other)))
