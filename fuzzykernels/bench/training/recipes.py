"""The trainings that are timed: default recipes, on generated images of the usual sizes."""

from dataclasses import dataclass, field, replace
from functools import cache
from typing import Any

import torch
from torch.nn import functional

from fuzzykernels.data import syn_ce
from fuzzykernels.data.image_set import UNKNOWN, ImageSet, Source, Split
from fuzzykernels.data.store import ImageStore
from fuzzykernels.train import assemble
from fuzzykernels.train.config import recipes
from fuzzykernels.train.features.computed import Images
from fuzzykernels.train.loop import Loop
from fuzzykernels.train.methods import parse_request
from fuzzykernels.train.methods.base import Epoch
from fuzzykernels.train.models.backbones import CUSTOM, build_backbone
from fuzzykernels.train.steps.eager import Step

_STEPS = 20  # in each timed epoch


@dataclass(frozen=True)
class Recipe:
    """One phase of a method, with the defaults that it has on such a source."""

    method: str
    phase: str
    source: Source
    image_shape: tuple[int, int, int]
    images: int
    labelled_share: float
    settings: dict[str, Any] = field(default_factory=dict)


# The published terms alone, which are all that the plain trainer has.
_ENSEMBLING = {"propagation_weight": 0, "smoothing": 0}
_HEADS = {"propagation_weight": 0, "spectral_weight": 0, "warm_up": True, "repetitions": 3}
_HEADS_BACKBONE = {"backbone": "resnet18.a1_in1k", "views": 4}
RECIPES = {
    "temporal ensembling": Recipe(
        "temporal-ensembling", "main", Source.IDX, (1, 28, 28), 2000, 0.05, _ENSEMBLING
    ),
    "FOC, small CNN": Recipe("foc", "main", Source.GENERATED, (3, 32, 32), 2000, 0.3),
    "FOC, heads only": Recipe(
        "foc", "heads", Source.IMAGE_FOLDER, (3, 64, 64), 400, 0.3, _HEADS | _HEADS_BACKBONE
    ),
}


@cache
def _bubbles() -> ImageSet:
    return syn_ce.generate("ideal")


def _images(recipe: Recipe, count: int) -> ImageSet:
    bubbles, (channels, *size) = _bubbles(), recipe.image_shape
    rows = torch.arange(count)
    images = functional.interpolate(bubbles.images[rows], size)
    images = images.amax(1, keepdim=True) if channels == 1 else images
    truth = bubbles.truth[rows]
    return ImageSet(
        ImageStore(images.numpy()),
        bubbles.names[:count],
        bubbles.classes,
        torch.full((count,), Split.TRAIN),
        truth,
        truth.where(rows < recipe.labelled_share * count, UNKNOWN),
    )


class Trainer(Loop):
    """The loop's own steps, with nothing validated or written."""

    epoch: Epoch

    @classmethod
    def of(cls, recipe: Recipe, device: torch.device, quick: bool) -> "Trainer":
        """A new network. A pretrained backbone's weights are random here, to spare a download."""
        data = _images(recipe, 40 if quick else recipe.images)
        given = {"method": recipe.method, "device": str(device), "steps": _STEPS}
        given |= recipe.settings | ({"precision": "float32"} if device.type == "cpu" else {})
        if quick:
            given |= {"batch_size": 4, "steps": 2 if device.type == "cpu" else _STEPS}
        settings = recipes.complete(parse_request(given), recipe.source, data)
        backbone = None
        if settings.pretrained:
            backbone = build_backbone(settings.backbone, 3, download=False, all_stages=True)
            settings = replace(settings, backbone=CUSTOM)
        state = assemble.initial_state(data, settings, device, backbone)
        return cls.unrecorded(state, Images(data.images, device))

    def start(self, phase: str) -> None:
        """Cache what the phase caches. ``epoch`` is then its last, in which every term counts."""
        epochs = self.state.method.plan()
        *_, self.epoch = own = [epoch for epoch in epochs if epoch.phase.name == phase]
        self._choose_features(own[0], epochs)
        self.state.method.start_phase(own[0], lambda: self.graph(own[0]))

    def train(self) -> int:
        """One more epoch, and the number of its steps."""
        self._train(self.epoch, "")
        return self.state.method.steps(self.epoch)

    def stop_replaying(self) -> None:
        """Take eager steps from now on, which run their Python code and with it any hooks."""
        self.step = Step(self.state, self.features)
