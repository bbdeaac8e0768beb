"""What a setting is when nobody gives it. That depends on the method, the preset and the data."""

from typing import Any

from fuzzykernels import machine
from fuzzykernels.data.image_set import ImageSet, Source, Split
from fuzzykernels.errors import UserError
from fuzzykernels.train.config.request import Request
from fuzzykernels.train.config.settings import Settings, Setup
from fuzzykernels.train.models.backbones import BUILT_IN, CUSTOM

_RESNET = "resnet18.a1_in1k"
_BACKBONE_AND_AUGMENTATION = {
    Source.GENERATED: ("small-cnn", "any-orientation"),
    Source.IDX: ("study-cnn", "centred"),
    Source.IMAGE_FOLDER: (_RESNET, "any-orientation"),
    Source.CIFAR10: (_RESNET, "mirror"),
    Source.STL10: (_RESNET, "mirror"),
}


def with_image_size(request: Request, source: Source) -> Request:
    """The request with the one default that reading the images needs."""
    paper = request.recipe.published(request)
    if paper and paper.image_size and source is Source.IMAGE_FOLDER:
        return Request.of(request.recipe, {"image_size": paper.image_size} | request.given)
    return request


def complete(request: Request, source: Source, data: ImageSet) -> Settings:
    """Spell out every default that the method reads."""
    given, paper = request.given, request.recipe.published(request)
    backbone, augmentation = paper[:2] if paper else _BACKBONE_AND_AUGMENTATION[source]
    if paper and given.get("pretrained") is False:
        backbone = paper.backbone_from_scratch or backbone
    backbone = given.get("backbone", backbone)
    pretrained = given.get("pretrained", backbone not in (*BUILT_IN, CUSTOM))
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
    is_mixed = is_free and machine.has_fast_bfloat16(machine.choose_device(request.device))
    images = len(data.rows(Split.TRAIN, Split.UNLABELED))
    setup = Setup(bool(paper), pretrained, finetune, source, len(data.classes), images)
    defaults: dict[str, Any] = request.recipe.defaults(setup) | {
        "backbone": backbone,
        "augmentation": augmentation,
        "pretrained": pretrained,
        "finetune": finetune,
        "precision": "bfloat16" if is_mixed else "float32",
        "image_size": data.images.shape[2] if source is Source.IMAGE_FOLDER else None,
        "intensity_range": data.intensity_range and ",".join(map(repr, data.intensity_range)),
    }
    return request.recipe.settings_type(**defaults | given)
