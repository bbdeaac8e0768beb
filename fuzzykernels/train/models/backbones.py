"""Networks that turn a batch of images into one feature vector each, by name."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from fuzzykernels.errors import UserError
from fuzzykernels.train.models import built_in
from fuzzykernels.train.models.study_cnn import StudyCnn

BUILT_IN: dict[str, Callable[[int], nn.Module]] = {
    "small-cnn": built_in.small_cnn,
    "study-cnn": StudyCnn,
    "iic-resnet34": built_in.iic_resnet34,
}
CUSTOM = "custom"  # stands for a caller's own module, which has no name to be rebuilt from

_EARLIER_STAGES = 3


class _Timm(nn.Module):
    """A timm model's last features and, with ``all_stages``, the means of the stages before.

    The last stage of a pretrained network is tuned to the classes it was trained on. Earlier ones
    keep the textures and shapes that other images differ by, and cost nothing more.
    """

    def __init__(self, model: Any, all_stages: bool) -> None:
        super().__init__()
        self.model: Any = model
        self._all_stages = all_stages and hasattr(model, "forward_intermediates")
        configuration = model.pretrained_cfg
        is_fixed = configuration.get("fixed_input_size")
        self._size = tuple(configuration["input_size"][1:]) if is_fixed else None

    def forward(self, images: Tensor) -> Tensor:
        if self._size not in (None, images.shape[2:]):
            images = functional.interpolate(images, self._size, mode="bilinear")
        if not self._all_stages:
            return self.model(images)
        last, stages = self.model.forward_intermediates(images)
        means = [stage.flatten(2).mean(2) for stage in stages[-1 - _EARLIER_STAGES : -1]]
        return torch.cat([*means, self.model.forward_head(last)], dim=1)


def build_backbone(name: str, channels: int, download: bool, all_stages: bool) -> nn.Module:
    """Without ``download`` a timm model has random weights."""
    if name in BUILT_IN:
        return BUILT_IN[name](channels)
    timm = _timm_with(name)
    if download and not timm.is_model_pretrained(name.partition(".")[0]):
        raise UserError(f"timm has no weights for {name}; add --no-pretrained, or choose another")
    try:
        model = timm.create_model(name, pretrained=download, num_classes=0)
    except Exception as error:  # The hub's client has no one base class for its failures.
        raise UserError(
            f"cannot load the pretrained weights of {name} ({error}); check the network, "
            "or use --backbone small-cnn, which needs no download"
        ) from error
    return _Timm(model, all_stages)


def normalisation(name: str, images: Tensor) -> tuple[list[float], list[float]]:
    """Mean and deviation of each channel: a timm model's own, or else of uint8 ``images``."""
    if name == CUSTOM:  # Only its author knows what it expects, so it gets values from 0 to 1.
        return [0.0] * images.shape[1], [1.0] * images.shape[1]
    if name not in BUILT_IN:
        timm = _timm_with(name)
        configuration = timm.get_pretrained_cfg(name) or timm.models.PretrainedCfg()
        return list(configuration.mean), list(configuration.std)
    deviation, mean = torch.std_mean(images / 255, dim=(0, 2, 3))
    return mean.tolist(), deviation.clamp(min=1 / 255).tolist()


def _timm_with(name: str) -> Any:
    import timm  # It takes seconds to import, which runs on a small backbone are spared.

    if name not in {*timm.list_models(), *timm.list_pretrained()}:
        raise UserError(
            f"unknown backbone {name!r}; choose {', '.join(BUILT_IN)} or a name from "
            "timm.list_models() or timm.list_pretrained(), such as resnet18.a1_in1k"
        )
    return timm
