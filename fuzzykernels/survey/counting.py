"""The ``count`` command: each class's count in each sample, as a table and a picture."""

import math
import re
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from fuzzykernels.errors import UserError
from fuzzykernels.files import atomic, check_replaceable, outputs_of
from fuzzykernels.survey.checks import Checks, read_checks
from fuzzykernels.survey.collection import Collection, groups_of
from fuzzykernels.survey.posterior import Posterior
from fuzzykernels.tables import write_csv

_DRAWS = 400
_MOST_COUNTS = 10**6  # samples times classes; each has its draws in memory
_ADVISED, _PICTURED, _NAMED = 3, 36, 24  # samples, classes, and samples along an axis


class Counts(NamedTuple):
    """Each array is ``(groups, classes)``. With no checks there are no bounds."""

    estimate: np.ndarray
    low: np.ndarray | None = None
    high: np.ndarray | None = None


def check_outputs(out: Path | None) -> None:
    """Refuse to replace a table or a picture that may be the user's."""
    if out is not None and out.suffix.lower() == ".png":
        raise UserError(f"--out is {out}, but must name the table; its picture goes beside it")
    for path in (out, out and out.with_suffix(".png")):
        check_replaceable(path, "count", "--out")


def count_groups(
    collection: Collection,
    pattern: str,
    labels: Path | None,
    checked: Path | None,
    reading: dict[str, Any],
    out: Path | None,
) -> dict[str, Any]:
    """The work of ``fuzzykernels.survey.count``."""
    counted = collection.names[: collection.counted]
    named = groups_of(counted, collection.source, pattern, labels, collection.run)
    numbers = {name: number for number, name in enumerate(sorted(set(named), key=_naturally))}
    samples, classes = list(numbers), collection.record.classes
    if len(samples) * len(classes) > _MOST_COUNTS:
        raise UserError(
            f"{len(samples):,} samples of {len(classes):,} classes are past the limit of "
            f"{_MOST_COUNTS:,} counts; choose coarser --groups, or count a part of the images"
        )
    # The run's own images, if they only lend their checks, form one more group.
    groups = np.array(
        [numbers[name] for name in named] + [len(samples)] * (len(collection.names) - len(named))
    )
    result: dict[str, Any] = {"checks": 0, "check_next": []}
    if checked is None:
        top = np.where(collection.known < 0, collection.predicted, collection.known)
        found = Counts(_tally(groups, top, len(classes), groups.max() + 1))
    else:
        checks = read_checks(collection, checked, reading, groups)
        classes, (found, gains) = checks.classes, corrected_counts(collection, checks, groups)
        best = np.argsort(-gains[: len(samples)], kind="stable")[:_ADVISED]
        result = {
            "checks": len(checks.rows),
            "check_next": [samples[at] for at in best if gains[at]],
        }
    found = Counts._make(each if each is None else each[: len(samples)] for each in found)
    table: dict[str, list[Any]] = {
        "group": [name for name in samples for _ in classes],
        "class": list(classes) * len(samples),
    }
    for name, values in zip(("count", "low", "high"), found, strict=True):
        table[name] = [None] * len(table["group"]) if values is None else values.ravel().tolist()
    if out is not None:
        with outputs_of("count"):
            # As text, since a float's six digits would round a count of millions.
            cells = table | {"count": list(map(str, table["count"]))}
            write_csv(out, list(table), zip(*cells.values(), strict=True))
            _draw(out.with_suffix(".png"), samples, classes, found)
    return {"counts": table, **result}


def corrected_counts(
    collection: Collection, checks: Checks, groups: np.ndarray
) -> tuple[Counts, np.ndarray]:
    """The counts, and for each group how far one more check would narrow their intervals."""
    known, count = collection.known.copy(), groups.max() + 1
    known[checks.rows] = checks.labels
    settled = _tally(groups[known >= 0], known[known >= 0], len(checks.classes), count)
    each = Posterior(collection, checks, groups, known < 0).by_group(settled, _DRAWS)
    draws = np.fromiter(each, (np.int32, settled.shape), _DRAWS)
    mean = draws.mean(0).round(1)
    low = np.minimum(np.percentile(draws, 2.5, 0, method="lower"), np.floor(mean)).astype(int)
    high = np.maximum(np.percentile(draws, 97.5, 0, method="higher"), np.ceil(mean)).astype(int)
    # A width goes as √(1/checks − 1/images), and this is its slope, as a share of the sample.
    sizes, done = np.bincount(groups), np.bincount(groups[checks.rows], minlength=count) + 10
    left = sizes - settled.sum(1)
    gains = (high - low).sum(1) / sizes * (1 / done + 1 / left.clip(1)) * (left > 0)
    return Counts(mean, low, high), gains


def _naturally(name: str) -> tuple[str, str]:
    """A key that puts s2 before s10."""
    return re.sub("[0-9]+", lambda digits: digits[0].zfill(20), name), name


def _tally(groups: np.ndarray, labels: np.ndarray, classes: int, count: int) -> np.ndarray:
    return np.bincount(groups * classes + labels, minlength=count * classes).reshape(count, classes)


def _draw(path: Path, samples: list[str], classes: tuple[str, ...], found: Counts) -> None:
    from matplotlib import rc_context, ticker
    from matplotlib.figure import Figure

    shown = np.argsort(-found.estimate.sum(0), kind="stable")[:_PICTURED]
    across = math.ceil(len(shown) ** 0.5)
    down, places = math.ceil(len(shown) / across), np.arange(len(samples))
    with rc_context({"text.parse_math": False, "font.size": 8}):  # A name may have a $.
        figure = Figure((max(2.6 * across, 6), 1.9 * down + 0.8), layout="constrained")
        for panel, at in enumerate(shown, 1):
            axes = figure.add_subplot(down, across, panel, title=_printable(classes[at]))
            axes.plot(
                places, found.estimate[:, at], "o", markersize=4 if len(samples) <= _NAMED else 1
            )
            if found.low is not None and found.high is not None:
                axes.vlines(places, found.low[:, at], found.high[:, at], alpha=0.5)
            step = math.ceil(len(samples) / _NAMED * 2) if len(samples) > _NAMED else 1
            axes.set_xticks(
                places[::step], [_printable(name, 12) for name in samples[::step]], rotation=90
            )
            axes.set_ylim(0, max(axes.get_ylim()[1], 1))
            axes.yaxis.set_major_locator(ticker.MaxNLocator(4, integer=True))
            axes.spines[["top", "right"]].set_visible(False)
        kind = "not checked, so with no intervals" if found.low is None else "with 95% intervals"
        cut = f"; the {len(shown)} commonest of {len(classes)} classes" * (
            len(shown) < len(classes)
        )
        figure.suptitle(f"Images in each sample, {kind}{cut}", fontsize=11)
        with atomic(path) as file:
            figure.savefig(file, format="png", dpi=130)


def _printable(name: str, most: int = 36) -> str:
    name = "".join(each if each.isprintable() else "?" for each in name)
    return name if len(name) <= most else f"…{name[1 - most :]}"
