"""Networks that turn a batch of images into one feature vector each, by name."""

from collections.abc import Callable

import torch
from torch import Tensor, nn

from fuzzykernels.train.models import built_in
from fuzzykernels.train.models.study_cnn import StudyCnn
from fuzzykernels.train.models.timm_models import TimmConfig, build_timm, timm_configs

BUILT_IN: dict[str, Callable[[int], nn.Module]] = {
    "small-cnn": built_in.small_cnn,
    "study-cnn": StudyCnn,
    "iic-resnet34": built_in.iic_resnet34,
}
CUSTOM = "custom"  # stands for a caller's own module, which has no name to be rebuilt from
GIVEN = "features"  # stands for whatever made the user's own features


def is_timm(name: str) -> bool:
    """Whether the name can only be of timm's models."""
    return name not in (*BUILT_IN, CUSTOM, GIVEN)


def build_backbone(
    name: str,
    channels: int,
    download: bool,
    all_stages: bool,
    side: int = 0,
    configs: list[TimmConfig] | None = None,
) -> nn.Module:
    """Without ``download`` a timm model has random weights."""
    if name == GIVEN:
        return nn.Identity()
    if name in BUILT_IN:
        return BUILT_IN[name](channels)
    return build_timm(name, configs or timm_configs(name), download, all_stages, side)


def normalisation(
    name: str, configs: list[TimmConfig], images: Tensor
) -> tuple[list[float], list[float]]:
    """Mean and deviation of each channel: a timm model's own, or else of uint8 ``images``."""
    if len(configs) == 1:
        return configs[0]["mean"], configs[0]["deviation"]
    if name not in BUILT_IN:  # Only its author knows what it expects, so values stay as they are.
        channels = images.shape[1] if name == CUSTOM else 1
        return [0.0] * channels, [1.0] * channels
    deviation, mean = torch.std_mean(images / 255, dim=(0, 2, 3))
    return mean.tolist(), deviation.clamp(min=1 / 255).tolist()
