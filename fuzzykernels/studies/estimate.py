"""How long the unfinished runs of a study will take, from a few real steps on a few images."""

import time
from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple

import torch
from torch import nn

from fuzzykernels import machine
from fuzzykernels.data.image_set import ImageSet, Split
from fuzzykernels.data.store import ImageStore
from fuzzykernels.features.cached import CachedFeatures
from fuzzykernels.features.computed import Features, Images
from fuzzykernels.machine import ieee_float32
from fuzzykernels.seeds import seeded
from fuzzykernels.studies.runs import Run
from fuzzykernels.trainer import assemble
from fuzzykernels.trainer.loop import Loop
from fuzzykernels.trainer.methods.base import Epoch
from fuzzykernels.trainer.settings import Settings, own_backbone

_NO_PART_IN_PACE = ("epochs", "labeled", "seed")
_STEPS = 4
_GPU_STEPS = 40  # enough to warm up and capture every kind of step before any is timed
_SECONDS = 0.2  # of steps in each phase, so that one interruption does not decide the figure
_IMAGES = 400
_PRETRAINED_IMAGES = 32  # Their features have to be cached first.


def estimate(arms: list[list[Run]]) -> str:
    """One line. Rows that differ only in their length or their labels are timed once."""
    loaded: dict[Any, ImageSet] = {}
    paces: dict[Any, Pace] = {}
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
            paces[kind] = measure(images, settings, own_backbone(given))
        pace = paces[kind]
        for run in left:
            seconds += seconds_left(images, settings, pace, len(run.folder.read_history()))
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


class Pace(NamedTuple):
    """Seconds on this machine."""

    step: dict[str, float]  # by the name of the phase
    prediction: float  # for one image
    caching: float  # for one image's features, if the backbone is ever frozen


def measure(data: ImageSet, settings: Settings, backbone: nn.Module | None) -> Pace:
    """Train a throwaway network for a moment in each phase."""
    device = machine.choose_device(settings.device)
    assemble.choose_backend(settings.backend, device)
    few = _few(data, _PRETRAINED_IMAGES if settings.pretrained else _IMAGES)
    short = replace(settings, steps=_GPU_STEPS if device.type == "cuda" else _STEPS)
    state = assemble.initial_state(few, short, device, backbone)
    watch = _Stopwatch.unrecorded(state, Images(few.images, device))
    with torch.enable_grad(), seeded(device, "timing"), ieee_float32(device):
        return watch.pace()


def seconds_left(data: ImageSet, settings: Settings, pace: Pace, epochs_done: int) -> float:
    """The rest of a run, but for the caching of features, which runs can share."""
    method, validated = assemble.new_method(data, settings), len(data.scorable_rows(Split.VAL))
    epochs = method.plan()
    seconds = 0.0 if epochs[-1].phase.frozen else len(data.names) * pace.prediction
    for epoch in epochs[epochs_done:]:
        seconds += method.steps(epoch) * pace.step[epoch.phase.name]
        seconds += 0 if epoch.phase.frozen else validated * pace.prediction
    return seconds


def _few(data: ImageSet, count: int) -> ImageSet:
    """About ``count`` training images, as many of them labelled as in ``data``, of every class."""
    rows = data.rows(Split.TRAIN, Split.UNLABELED)
    labels, share = data.labels[rows], count / len(rows)
    groups = (rows[labels == label] for label in labels.unique())
    rows = torch.cat([group[: max(2, round(len(group) * share))] for group in groups])
    names = tuple(data.names[row] for row in rows.tolist())
    store = ImageStore(data.images[rows].numpy())
    return ImageSet(
        store, names, data.classes, data.splits[rows], data.truth[rows], data.labels[rows]
    )


class _Stopwatch(Loop):
    """The loop's own steps, with nothing validated or written."""

    def pace(self) -> Pace:
        whole, rows = self.features, torch.arange(len(self.images.store))
        whole.fixed(rows[:2])
        prediction = self._timed(lambda: list(whole.in_chunks(rows))) / len(rows)
        epochs, caching = self.state.method.plan(), 0.0
        step = {}
        for first in (epoch for epoch in epochs if epoch.in_phase == 0):
            if not first.phase.frozen:
                self.features = whole
            elif self.features is whole:
                caching = self._timed(lambda: self._cache(whole)) / len(rows)
            self._train(first, "")  # The first steps allocate and compile.
            step[first.phase.name] = self._step(epochs[first.in_run + first.phase.epochs - 1])
        return Pace(step, prediction, caching)

    def _cache(self, whole: Features) -> None:
        method = self.state.method
        views = method.reads_strong_views, method.compares_views()
        self.features = CachedFeatures(whole, method.settings, self.progress, False, *views)

    def _step(self, epoch: Epoch) -> float:
        seconds, steps = 0.0, 0
        while seconds < _SECONDS:
            seconds += self._timed(lambda: self._train(epoch, ""))
            steps += self.state.method.steps(epoch)
        return seconds / steps

    def _timed(self, work: Callable[[], object]) -> float:
        machine.wait_for(self.images.device)
        started = time.perf_counter()
        work()
        machine.wait_for(self.images.device)
        return time.perf_counter() - started
