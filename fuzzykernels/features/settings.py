"""How images become features: the settings, and the defaults that the data and the device give."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import torch

from fuzzykernels import machine
from fuzzykernels.data.augment import AUGMENTATIONS
from fuzzykernels.data.folders import THUMBNAIL, side_of_thumbnails
from fuzzykernels.data.image_set import ImageSet, Source
from fuzzykernels.data.options import DataOptions
from fuzzykernels.data.packages import require
from fuzzykernels.data.store import ImageStore
from fuzzykernels.errors import UserError
from fuzzykernels.features import timm_models
from fuzzykernels.features.backbones import BUILT_IN, CUSTOM, GIVEN, is_timm
from fuzzykernels.options import flag, option

_PRETRAINED, _PRETRAINED_SIDE, _SCRATCH_SIDE = timm_models.DEFAULT, 96, 64
_OF_FEATURES = {
    "backbone": GIVEN,
    "augmentation": "none",
    "pretrained": True,
    "finetune": False,
    "original_size": False,
    "preset": "default",
}
_SAMPLE = 256  # images
# It learnt on larger images, and sees better the nearer it gets. A CPU has time for so many pixels.
_LARGER_SIDES, _PIXEL_BUDGET = (128, 160), 9000 * _PRETRAINED_SIDE**2
# Upright images gain little from a second view, so its time goes to a second backbone.
_PAIR = f"{_PRETRAINED}+vit_small_patch14_dinov2.lvd142m"
_PAIR_SIDES = {3500: 128, 6000: _PRETRAINED_SIDE}  # by the most images that a CPU has time for


@dataclass(frozen=True, kw_only=True)
class FeatureOptions(DataOptions):
    """The settings whose defaults do not depend on the data."""

    seed: int = option(int, "seed of every random choice", 0, limits=(0, 2**32 - 1))
    device: str = option(str, "cpu, cuda or cuda:N; auto takes a GPU if there is one", "auto")
    feature_precision: str = option(
        str,
        "of a frozen backbone's cached features; bfloat16 is faster, but `predict` then differs",
        "float32",
        choices=("float32", "bfloat16"),
    )


@dataclass(frozen=True, kw_only=True)
class FeatureSettings(FeatureOptions):
    """``feature_defaults`` fills in the fields that have no default."""

    backbone: str = option(
        str,
        "small-cnn, study-cnn, iic-resnet34, a timm model by its name, as hf-hub:OWNER/MODEL or "
        "as local-dir:FOLDER, or several of those side by side, as A+B",
    )
    input_size: int = option(
        int,
        "side in pixels at which a timm model sees images; 0 for the model's own, if it has one",
        limits=(0, 1024),
    )
    views: int = option(int, "most views that a prediction averages", limits=(1, 4))
    pretrained: bool = option(bool, "start a timm model from its published weights")
    finetune: bool = option(bool, "train a pretrained backbone too")
    augmentation: str = option(
        str,
        "the changes that leave an image's class alone (default: the labels decide)",
        choices=tuple(AUGMENTATIONS),
    )
    precision: str = option(
        str,
        "of the backbone in training (default: bfloat16 where that is fast and safe, else float32)",
        choices=("float32", "bfloat16", "float16"),
    )
    original_size: bool = option(
        bool, "tell the model how large each image file is (default: the labels decide)"
    )
    chose_augmentation: bool = option(
        bool, "whether it was left to the labels, as it then is in the next round", has_flag=False
    )


class PaperPreset(NamedTuple):
    """The network and the images of a method's ``--preset paper``."""

    backbone: str
    augmentation: str
    backbone_from_scratch: str | None = None  # with --no-pretrained
    image_size: int | None = None
    dropout: float = 0.0
    finetunes: bool = False  # a pretrained backbone, in every phase and under linear heads


def opening_defaults(
    given: dict[str, Any], data: str | Path, source: Source, paper: PaperPreset | None = None
) -> dict[str, Any]:
    """The one default that reading the images needs."""
    if source is not Source.IMAGE_FOLDER or "image_size" in given:
        return {}
    if paper:
        return {"image_size": paper.image_size or _SCRATCH_SIDE}
    is_built_in = given.get("backbone", "study-cnn") in BUILT_IN
    is_built_in &= not (given.get("pretrained") or given.get("finetune"))
    if is_built_in and (side := side_of_thumbnails(Path(data))):
        return {"image_size": side}
    is_pretrained = is_timm(given.get("backbone", _PRETRAINED)) and given.get("pretrained", True)
    return {"image_size": _PRETRAINED_SIDE if is_pretrained else _SCRATCH_SIDE}


def check_weights(given: dict[str, Any], source: Source, paper: PaperPreset | None = None) -> None:
    """Refuse a backbone that cannot be had, before minutes go into reading the images."""
    is_large = source is Source.STL10 or given.get("image_size", 0) > THUMBNAIL
    backbone, pretrained = _backbone(given, source, paper, _PRETRAINED if is_large else CUSTOM)
    if is_timm(backbone) or backbone == "iic-resnet34":
        require(f"the backbone {backbone}", "timm")
    if pretrained and is_timm(backbone):
        timm_models.check_weights(backbone)


def feature_defaults(
    given: dict[str, Any],
    source: Source,
    data: ImageSet,
    paper: PaperPreset | None = None,
    spends_spare_time: bool = True,
) -> dict[str, Any]:
    """Every field of ``FeatureSettings`` that has no default, as it is before labels have a say."""
    usual = _usual_backbone(data.images)
    usual = _PRETRAINED if given.get("pretrained") or given.get("finetune") else usual
    backbone, pretrained = _backbone(given, source, paper, usual)
    finetune = given.get("finetune", bool(paper and paper.finetunes and pretrained))
    if pretrained and backbone in BUILT_IN:
        raise UserError(f"{backbone} has no pretrained weights; choose a timm model")
    if finetune and not pretrained:
        raise UserError(
            f"--finetune is for a pretrained backbone, and {backbone} trains from "
            "scratch; drop it, or choose another --backbone"
        )
    # The papers trained in float32, and only its author knows what a caller's module can bear.
    is_free = "precision" not in given and not paper and backbone != CUSTOM
    device = machine.choose_device(given.get("device", "auto"))
    # On a CPU, small networks gain nothing, and gradients of small maps have come out as NaN.
    is_free &= device.type == "cuda" or (is_timm(backbone) and pretrained and not finetune)
    side = max(data.images.shape[2:])
    if pretrained and source is not Source.IMAGE_FOLDER:  # They have no --image-size to raise.
        side = max(side, _PRETRAINED_SIDE)
    upright = "centred" if are_thumbnails(data.images) else "upright"
    defaults = {
        "backbone": backbone,
        "augmentation": paper.augmentation if paper else "none" if backbone == GIVEN else upright,
        "chose_augmentation": not (paper or backbone == GIVEN or "augmentation" in given),
        "original_size": False,
        "pretrained": pretrained,
        "finetune": finetune,
        "input_size": side if is_timm(backbone) and not paper else 0,
        "views": 2 if is_timm(backbone) and pretrained and not paper else 4,
        "precision": "bfloat16" if is_free and machine.has_fast_bfloat16(device) else "float32",
        "image_size": data.images.shape[2] if source is Source.IMAGE_FOLDER else None,
        "intensity_range": data.intensity_range and ",".join(map(repr, data.intensity_range)),
    }
    is_usual = backbone == _PRETRAINED and pretrained and not finetune and side == _PRETRAINED_SIDE
    if not (is_usual and spends_spare_time):
        return defaults
    images = 0 if device.type == "cuda" else len(data.names)  # A GPU has time for any number.
    turns = AUGMENTATIONS[given.get("augmentation", "upright")].rotation >= 180
    may_pair = not (turns or given.keys() & {"backbone", "input_size", "views"})
    if may_pair and (sides := [side for most, side in _PAIR_SIDES.items() if images <= most]):
        return defaults | {"backbone": _PAIR, "input_size": max(sides), "views": 1}
    fitting = (side for side in _LARGER_SIDES if images * side**2 <= _PIXEL_BUDGET)
    return defaults | {"input_size": max(fitting, default=side)}


def are_thumbnails(images: ImageStore) -> bool:
    """Whether they are grey, and were never larger than ``THUMBNAIL``."""
    if not (images.holds_pixels and int(images.sizes.max()) <= THUMBNAIL):
        return False
    sample = _sample(images)
    return max(images.shape[2:]) <= THUMBNAIL and bool((sample == sample[:, :1]).all())


def _usual_backbone(images: ImageStore) -> str:
    """One that has learnt from photographs sees little in tiny images that are grey or drawn."""
    if are_thumbnails(images):
        return "study-cnn"
    if max(int(images.sizes.max()), *images.shape[2:]) > THUMBNAIL:
        return _PRETRAINED
    sample = _sample(images)
    is_background = (sample == sample[:, :, :1, :1]).all(1)
    return "small-cnn" if is_background.float().mean() > 0.5 else _PRETRAINED


def _sample(images: ImageStore) -> torch.Tensor:
    return images[torch.arange(0, len(images), 1 + len(images) // _SAMPLE)]


def _backbone(
    given: dict[str, Any], source: Source, paper: PaperPreset | None, usual: str
) -> tuple[str, bool]:
    """Its name, and whether it is pretrained."""
    for name, value in _OF_FEATURES.items() if source is Source.FEATURES else ():
        if given.get(name, value) != value:
            raise UserError(f"{flag(name)} is for images, and DATA holds features; drop it")
    backbone = GIVEN if source is Source.FEATURES else paper.backbone if paper else usual
    if paper and given.get("pretrained") is False:
        backbone = paper.backbone_from_scratch or backbone
    backbone = given.get("backbone", backbone)
    if backbone == GIVEN and source is not Source.FEATURES:
        raise UserError("that backbone is for a .npy file of features, and DATA holds images")
    return backbone, given.get("pretrained", backbone not in (*BUILT_IN, CUSTOM))
