"""What a setting is when nobody gives it. That depends on the method, the preset and the data."""

from typing import Any

from fuzzykernels import machine
from fuzzykernels.data.image_set import ImageSet, Source, Split
from fuzzykernels.errors import UserError
from fuzzykernels.options import flag
from fuzzykernels.train.config.request import Request
from fuzzykernels.train.config.settings import Settings, Setup
from fuzzykernels.train.models import timm_models
from fuzzykernels.train.models.backbones import BUILT_IN, CUSTOM, GIVEN, is_timm

_PRETRAINED, _PRETRAINED_SIDE = timm_models.DEFAULT, 96
_BACKBONE_AND_AUGMENTATION = {
    Source.GENERATED: ("small-cnn", "any-orientation"),
    Source.IDX: ("study-cnn", "centred"),
    Source.IMAGE_FOLDER: (_PRETRAINED, "any-orientation"),
    Source.CIFAR10: (_PRETRAINED, "mirror"),
    Source.STL10: (_PRETRAINED, "mirror"),
    Source.FEATURES: (GIVEN, "none"),
}
_OF_FEATURES = {
    "backbone": GIVEN,
    "augmentation": "none",
    "pretrained": True,
    "finetune": False,
    "preset": "default",
}
_SCRATCH_SIDE = 64
# It learnt on larger images, and sees better the nearer it gets. Fewer images leave time for that.
_LARGER_SIDES, _PIXEL_BUDGET = (128, 160), 9000 * _PRETRAINED_SIDE**2
# Images with an up gain little from a second view, so its time goes to a second backbone.
_PAIR = f"{_PRETRAINED}+vit_small_patch14_dinov2.lvd142m"
_PAIR_SIDES = {3500: 128, 6000: _PRETRAINED_SIDE}  # by the most images


def with_image_size(request: Request, source: Source) -> Request:
    """The request with the one default that reading the images needs."""
    if source is not Source.IMAGE_FOLDER:
        return request
    paper, given = request.recipe.published(request), request.given
    is_pretrained = is_timm(given.get("backbone", _PRETRAINED)) and given.get("pretrained", True)
    side = _PRETRAINED_SIDE if is_pretrained and not paper else _SCRATCH_SIDE
    return Request.of(request.recipe, {"image_size": (paper and paper.image_size) or side} | given)


def looks_for_an_up(request: Request, source: Source, settings: Settings) -> bool:
    """Whether the images themselves are to decide the augmentation."""
    is_open = source is Source.IMAGE_FOLDER and "augmentation" not in request.given
    return is_open and settings.preset == "default" and settings.pretrained


def with_an_up(request: Request) -> Request:
    """The request for images that turned out to have one."""
    return Request.of(request.recipe, request.given | {"augmentation": "mirror"})


def check_weights(request: Request, source: Source) -> None:
    """Refuse a backbone that cannot be had, before minutes go into reading the images."""
    backbone, pretrained = _backbone(request, source)
    if pretrained and is_timm(backbone):
        timm_models.check_weights(backbone)


def _backbone(request: Request, source: Source) -> tuple[str, bool]:
    """Its name and whether it is pretrained. A second one may join it, once images are counted."""
    given, paper = request.given, request.recipe.published(request)
    for name, value in _OF_FEATURES.items() if source is Source.FEATURES else ():
        if given.get(name, value) != value:
            raise UserError(f"{flag(name)} is for images, and DATA holds features; drop it")
    backbone = (paper or _BACKBONE_AND_AUGMENTATION[source])[0]
    if paper and given.get("pretrained") is False:
        backbone = paper.backbone_from_scratch or backbone
    backbone = given.get("backbone", backbone)
    if backbone == GIVEN and source is not Source.FEATURES:
        raise UserError("that backbone is for a .npy file of features, and DATA holds images")
    return backbone, given.get("pretrained", backbone not in (*BUILT_IN, CUSTOM))


def complete(request: Request, source: Source, data: ImageSet) -> Settings:
    """Spell out every default that the method reads."""
    given, paper = request.given, request.recipe.published(request)
    backbone, pretrained = _backbone(request, source)
    augmentation = (paper or _BACKBONE_AND_AUGMENTATION[source])[1]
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
    device = machine.choose_device(request.device)
    # On a CPU, small networks gain nothing, and gradients of small maps have come out as NaN.
    is_free &= device.type == "cuda" or (is_timm(backbone) and pretrained and not finetune)
    is_mixed = is_free and machine.has_fast_bfloat16(device)
    side = max(data.images.shape[2:])
    if pretrained and source is not Source.IMAGE_FOLDER:
        side = max(side, _PRETRAINED_SIDE)
    images = len(data.rows(Split.TRAIN, Split.UNLABELED))
    setup = Setup(bool(paper), pretrained, finetune, source, len(data.classes), images)
    defaults: dict[str, Any] = request.recipe.defaults(setup) | {
        "backbone": backbone,
        "augmentation": augmentation,
        "pretrained": pretrained,
        "finetune": finetune,
        "input_size": side if is_timm(backbone) and not paper else 0,
        "views": 2 if is_timm(backbone) and setup.has_good_features else 4,
        "scoring": data.scoring,
        "precision": "bfloat16" if is_mixed else "float32",
        "image_size": data.images.shape[2] if source is Source.IMAGE_FOLDER else None,
        "intensity_range": data.intensity_range and ",".join(map(repr, data.intensity_range)),
    }
    if backbone == _PRETRAINED and pretrained and not finetune and side == _PRETRAINED_SIDE:
        has_an_up = given.get("augmentation", augmentation) != "any-orientation"
        may_pair = has_an_up and not given.keys() & {"backbone", "input_size", "views"}
        defaults |= _for_fewer_images(len(data.names), may_pair)
    return request.recipe.settings_type(**defaults | given)


def _for_fewer_images(images: int, may_pair: bool) -> dict[str, Any]:
    if may_pair and (sides := [side for most, side in _PAIR_SIDES.items() if images <= most]):
        return {"backbone": _PAIR, "input_size": max(sides), "views": 1}
    fitting = (side for side in _LARGER_SIDES if images * side**2 <= _PIXEL_BUDGET)
    return {"input_size": max(fitting, default=_PRETRAINED_SIDE)}
