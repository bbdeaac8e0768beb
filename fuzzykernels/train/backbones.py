"""Networks that turn a batch of images into one feature vector each."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.utils.parametrizations import weight_norm

from fuzzykernels.errors import UserError


class _GaussianNoise(nn.Module):
    def __init__(self, deviation: float) -> None:
        super().__init__()
        self.deviation = deviation

    def forward(self, images: Tensor) -> Tensor:
        if self.training:
            images = images + self.deviation * torch.randn(images.shape, device=images.device)
        # One channel fits either layout, and max-pool is far slower in the other; `to` settles it.
        return images.to(memory_format=torch.channels_last)


def _small_cnn(channels: int) -> nn.Module:
    """Strided, since on a CPU pooling large maps costs more than the convolutions do."""
    layers: list[nn.Module] = []
    for maps, stride in ((16, 2), (32, 2), (64, 2), (64, 1)):
        convolution = nn.Conv2d(channels, maps, 3, stride, padding=1, bias=False)
        layers += [convolution, nn.BatchNorm2d(maps), nn.ReLU(inplace=True)]
        channels = maps
    # The maximum, not the mean, which mostly measures a small object's area and hides its shape.
    return nn.Sequential(*layers, nn.AdaptiveMaxPool2d(1), nn.Flatten())


def _study_cnn(channels: int) -> nn.Module:
    """The network of Vohra and Ravikiran's study of temporal ensembling."""
    layers: list[nn.Module] = [_GaussianNoise(0.15)]
    for maps in (16, 32):
        convolution = weight_norm(nn.Conv2d(channels, maps, 3, padding=1))
        layers += [convolution, nn.MaxPool2d(3, stride=2, padding=1), nn.ReLU(inplace=True)]
        channels = maps
    return nn.Sequential(*layers, nn.Flatten(), nn.Dropout(0.5))


_BUILT_IN = {"small-cnn": _small_cnn, "study-cnn": _study_cnn}


def is_pretrained(name: str) -> bool:
    """Every backbone but the built-in ones comes from timm, with its weights."""
    return name not in _BUILT_IN


def build_backbone(name: str, channels: int, download: bool) -> nn.Module:
    """Without ``download`` a timm model has random weights, for stored ones to replace."""
    if not is_pretrained(name):
        return _BUILT_IN[name](channels)
    timm = _timm_with(name)
    try:
        return timm.create_model(name, pretrained=download, num_classes=0)
    except Exception as error:  # The hub's client has no one base class for its failures.
        raise UserError(
            f"cannot load the pretrained weights of {name} ({error}); check the network, "
            "or use --backbone small-cnn, which needs no download"
        ) from error


def normalisation(name: str, images: Tensor) -> tuple[list[float], list[float]]:
    """Mean and deviation of each channel: those of pretraining, or else of uint8 ``images``."""
    if is_pretrained(name):
        configuration = _timm_with(name).get_pretrained_cfg(name)
        return list(configuration.mean), list(configuration.std)
    deviation, mean = torch.std_mean(images / 255, dim=(0, 2, 3))
    return mean.tolist(), deviation.clamp(min=1 / 255).tolist()


def _timm_with(name: str) -> Any:
    import timm  # It takes seconds to import, which runs on a built-in backbone are spared.

    names = timm.list_pretrained()
    known = {*names, *(tagged.partition(".")[0] for tagged in names)}
    if name not in known:
        raise UserError(
            f"unknown backbone {name!r}; choose {', '.join(_BUILT_IN)} or a name from "
            "timm.list_pretrained(), such as resnet18.a1_in1k"
        )
    return timm
