"""What a setting is when nobody gives it. That depends on the method, the preset and the data."""

from dataclasses import replace
from typing import Any

from fuzzykernels import machine
from fuzzykernels.data.image_set import ImageSet, Split
from fuzzykernels.data.sources import Source
from fuzzykernels.errors import UserError
from fuzzykernels.train.config.settings import Settings
from fuzzykernels.train.methods import METHODS
from fuzzykernels.train.models.backbones import BUILT_IN, CUSTOM

_RESNET = "resnet18.a1_in1k"
_BACKBONE_AND_AUGMENTATION = {
    Source.GENERATED: ("small-cnn", "any-orientation"),
    Source.IDX: ("study-cnn", "centred"),
    Source.IMAGE_FOLDER: (_RESNET, "any-orientation"),
    Source.CIFAR10: (_RESNET, "mirror"),
    Source.STL10: (_RESNET, "mirror"),
}
_PAPER_IMAGE_SIZE = 96
_IMAGES_SHOWN = 900_000  # in a run of temporal ensembling on IDX files


def _filled(settings: Settings, defaults: dict[str, Any]) -> Settings:
    missing = {name: value for name, value in defaults.items() if getattr(settings, name) is None}
    return replace(settings, **missing)


def before_reading(settings: Settings, source: Source) -> Settings:
    """The one default that reading the images needs."""
    if settings.follows_foc_paper and source is Source.IMAGE_FOLDER:
        return _filled(settings, {"image_size": _PAPER_IMAGE_SIZE})
    return settings


def complete(settings: Settings, source: Source, data: ImageSet) -> Settings:
    """Spell out every default that the method reads."""
    backbone, augmentation = _BACKBONE_AND_AUGMENTATION[source]
    is_paper = settings.follows_foc_paper
    if is_paper:
        backbone = "iic-resnet34" if settings.pretrained is False else "resnetv2_50.a1h_in1k"
        augmentation = "foc-paper"
    elif settings.preset == "paper":
        backbone, augmentation = "study-cnn", "none"
    settings = _filled(settings, {"backbone": backbone, "augmentation": augmentation})
    settings = _filled(settings, {"pretrained": settings.backbone not in (*BUILT_IN, CUSTOM)})
    if settings.pretrained and settings.backbone in BUILT_IN:
        raise UserError(f"{settings.backbone} has no pretrained weights; choose a timm model")
    if settings.finetune and not settings.pretrained:
        raise UserError(
            f"--finetune is for a pretrained backbone, and {settings.backbone} trains from "
            "scratch; drop it, or choose another --backbone"
        )
    if settings.precision is None:
        settings = replace(settings, precision=_precision(settings))
    size = data.images.shape[2] if source is Source.IMAGE_FOLDER else None
    settings = _filled(settings, {"finetune": is_paper and settings.pretrained, "image_size": size})
    if (settings.method, settings.preset, source) == ("temporal-ensembling", "default", Source.IDX):
        settings = _filled(
            settings, _ensembling_on_idx(len(data.rows(Split.TRAIN, Split.UNLABELED)))
        )
    return _filled(settings, METHODS[settings.method].defaults(settings, len(data.classes)))


def _precision(settings: Settings) -> str:
    """The papers trained in float32, and only its author knows what a caller's module can bear."""
    is_safe = settings.preset != "paper" and settings.backbone != CUSTOM
    is_fast = is_safe and machine.has_fast_bfloat16(machine.choose_device(settings.device))
    return "bfloat16" if is_fast else "float32"


def _ensembling_on_idx(images: int) -> dict[str, Any]:
    """MNIST and its kin have even classes. Held to that, the targets can take a higher weight."""
    epochs = min(max(round(_IMAGES_SHOWN / images), 15), 60)
    return {"epochs": epochs, "align": "uniform", "unsupervised_weight": 100.0}
