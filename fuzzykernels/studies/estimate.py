"""How long the unfinished runs of a study will take."""

from typing import Any

from fuzzykernels.data.image_set import ImageSet
from fuzzykernels.studies.runs import Run
from fuzzykernels.train import timing
from fuzzykernels.train.config.request import own_backbone

_NO_PART_IN_PACE = ("epochs", "labeled", "seed")


def estimate(arms: list[list[Run]]) -> str:
    """One line. Rows that differ only in their length or their labels are timed once."""
    loaded: dict[Any, ImageSet] = {}
    paces: dict[Any, timing.Pace] = {}
    caching: dict[Any, float] = {}
    seconds, count = 0.0, 0
    for runs in arms:
        if not (left := [run for run in runs if not run.is_finished]):
            continue
        data, given, library = left[0].arm.data, left[0].given, left[0].library
        # Loading also finds a count of labels that the data cannot give, before any run starts.
        if (labels := (data, given.get("labeled"), given.get("fuzzy_labels"))) not in loaded:
            loaded = {labels: library.load(data, library.request(data, given))}
        images = loaded[labels]
        settings = library.complete(data, given, images)
        kind = (data, *(item for item in given.items() if item[0] not in _NO_PART_IN_PACE))
        if kind not in paces:
            paces[kind] = timing.measure(images, settings, own_backbone(given))
        pace = paces[kind]
        for run in left:
            seconds += timing.seconds_left(images, settings, pace, len(run.folder.read_history()))
        if settings.pretrained:
            caching[data] = max(caching.get(data, 0), pace.caching * len(images.names))
        else:
            seconds += len(left) * pace.caching * len(images.names)
        count += len(left)
    total = sum(map(len, arms))
    if not count:
        return f"Estimate: 0 of {total} runs left to train\n"
    line = f"Estimate: about {duration(seconds)} for the {count} of {total} runs left to train"
    if once := sum(caching.values()):
        line += f", and {duration(once)} more unless the backbone's features are cached"
    return line + "\n"


def duration(seconds: float) -> str:
    """In a unit that suits it."""
    if seconds < 90:
        return f"{max(seconds, 1):.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 90 * 60 else f"{seconds / 3600:,.1f} h"
