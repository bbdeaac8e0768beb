"""The backbones that come with the package. All train from scratch."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from fuzzykernels.data.packages import require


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
