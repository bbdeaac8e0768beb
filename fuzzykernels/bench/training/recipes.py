"""The trainings that are timed: default recipes, on generated images of the usual sizes."""

from dataclasses import dataclass, replace
from functools import cache
from typing import Any

import torch
from torch.nn import functional

from fuzzykernels.data import syn_ce
from fuzzykernels.data.image_set import UNKNOWN, ImageSet, Source, Split
from fuzzykernels.data.store import ImageStore
from fuzzykernels.features.backbones import CUSTOM, build_backbone
from fuzzykernels.features.computed import Images
from fuzzykernels.trainer import assemble
from fuzzykernels.trainer.loop import Loop
from fuzzykernels.trainer.methods import parse_request
from fuzzykernels.trainer.methods.base import Epoch
from fuzzykernels.trainer.steps.eager import Step

_STEPS = 20  # in each timed epoch
_TINY = "test_resnet"  # timm's, which a quick check has in place of a pretrained backbone


@dataclass(frozen=True)
class Recipe:
    """A method, with the defaults that it has on such images."""

    method: str
    image_shape: tuple[int, int, int]
    images: int
    labelled_share: float
    settings: dict[str, Any]  # only what labels and the number of images would decide


_TURNED = {"augmentation": "any-orientation"}
RECIPES = {
    "temporal ensembling": Recipe("temporal-ensembling", (1, 28, 28), 2000, 0.05, {}),
    "FOC, few labels": Recipe("foc", (1, 28, 28), 2000, 0.05, {}),
    "FOC, many labels": Recipe("foc", (3, 32, 32), 2000, 0.4, _TURNED),
    "FOC, frozen backbone": Recipe("foc", (3, 96, 96), 200, 0.2, _TURNED | {"input_size": 96}),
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
        settings = parse_request(given).completed(Source.GENERATED, data)
        backbone = None
        if settings.pretrained:
            backbone = build_backbone(_TINY if quick else settings.backbone, 3, False, True)
            settings = replace(settings, backbone=CUSTOM)
        state = assemble.initial_state(data, settings, device, backbone)
        return cls.unrecorded(state, Images(data.images, device))

    def start(self) -> None:
        """Cache features and build any graph. ``epoch`` is the last, in which every term counts."""
        first, *_, self.epoch = self.state.method.plan()
        self._choose_features(first)
        self.state.method.start_phase(first, lambda: self.graph(first))

    def train(self) -> int:
        """One more epoch, and the number of its steps."""
        self._train(self.epoch, "")
        return self.state.method.steps(self.epoch)

    def stop_replaying(self) -> None:
        """Take eager steps from now on, which run their Python code and with it any hooks."""
        self.step = Step(self.state, self.features)
