"""Networks that turn a batch of images into one feature vector each, by name."""

from collections.abc import Callable

import torch
from torch import Tensor, nn
from torch.nn import functional

from fuzzykernels.data.packages import require
from fuzzykernels.features.study_cnn import StudyCnn
from fuzzykernels.features.timm_models import TimmConfig, build_timm, timm_configs


class Sobel(nn.Module):
    """The horizontal and vertical slopes of the grey image, so that colour alone cannot cluster."""

    kernels: Tensor

    def __init__(self) -> None:
        super().__init__()
        across = torch.tensor([1.0, 2, 1]).outer(torch.tensor([1.0, 0, -1]))
        self.register_buffer("kernels", torch.stack([across, across.T])[:, None], persistent=False)

    def forward(self, images: Tensor) -> Tensor:
        grey = functional.pad(images.mean(1, keepdim=True), (1, 1, 1, 1), "replicate")
        return functional.conv2d(grey, self.kernels)


class GlobalMaxPool(nn.Module):
    """Each map's maximum. torch 2.11 cannot export ``nn.AdaptiveMaxPool2d`` to ONNX."""

    def forward(self, maps: Tensor) -> Tensor:
        return functional.max_pool2d(maps, maps.shape[2:]).flatten(1)


def small_cnn(channels: int) -> nn.Module:
    """Strided, since on a CPU pooling large maps costs more than the convolutions do."""
    layers: list[nn.Module] = []
    for maps, stride in ((16, 2), (32, 2), (64, 2), (64, 1)):
        convolution = nn.Conv2d(channels, maps, 3, stride, padding=1, bias=False)
        layers += [convolution, nn.BatchNorm2d(maps), nn.ReLU(inplace=True)]
        channels = maps
    # The maximum, not the mean, which mostly measures a small object's area and hides its shape.
    return nn.Sequential(*layers, GlobalMaxPool())


def iic_resnet34(channels: int) -> nn.Module:
    """ResNet34 as IIC has it for small images: Sobel input, a 3×3 stem and a 2×2 max-pool."""
    require("the backbone iic-resnet34", "timm")
    import timm

    resnet = timm.create_model("resnet34", pretrained=False, num_classes=0)
    resnet.conv1 = nn.Conv2d(2, 64, 3, padding=1, bias=False)
    resnet.maxpool = nn.MaxPool2d(2, stride=2, padding=1)
    return nn.Sequential(Sobel(), resnet)


BUILT_IN: dict[str, Callable[[int], nn.Module]] = {
    "small-cnn": small_cnn,
    "study-cnn": StudyCnn,
    "iic-resnet34": iic_resnet34,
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
