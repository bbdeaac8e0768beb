"""The network of Vohra and Ravikiran's study of temporal ensembling, with its fast CPU path."""

from typing import Any, cast

import torch
from torch import Tensor, nn
from torch.nn.utils.parametrizations import weight_norm

from fuzzykernels.backends import native
from fuzzykernels.features.layers import Dropout

NOISE = 0.15
_FUSED_CHANNELS = (1, 3)


class _ConvPoolRelu(torch.autograd.Function):
    """Convolution, max-pool and ReLU in csrc/cpu/conv_pool_relu.h, with channels last."""

    @staticmethod
    def forward(ctx: Any, images: Tensor, weights: Tensor, bias: Tensor) -> Tensor:
        images, weights = images.contiguous(), weights.contiguous()
        batch, height, width, _ = images.shape
        out = images.new_empty(batch, (height + 1) // 2, (width + 1) // 2, len(weights))
        winners = torch.empty_like(out, dtype=torch.int32)
        native.cpu_module.conv_pool_relu_forward(images, weights, winners, bias.contiguous(), out)
        ctx.save_for_backward(images, weights, winners)
        return out

    @staticmethod
    def backward(ctx: Any, upstream: Tensor) -> tuple[Tensor | None, Tensor, Tensor]:
        images, weights, winners = ctx.saved_tensors
        by_images = None if images.shape[3] in _FUSED_CHANNELS else torch.empty_like(images)
        by_weights, by_bias = torch.empty_like(weights), weights.new_empty(len(weights))
        native.cpu_module.conv_pool_relu_backward(
            images, weights, winners, upstream.contiguous(), by_images, by_weights, by_bias
        )
        return by_images, by_weights, by_bias


class _GaussianNoise(nn.Module):
    def forward(self, images: Tensor) -> Tensor:
        if self.training:
            images = images.add(torch.randn(images.shape, device=images.device), alpha=NOISE)
        # One channel fits either layout, and max-pool is far slower in the other; `to` settles it.
        return images.to(memory_format=torch.channels_last)


class StudyCnn(nn.Sequential):
    """Noise, two weight-normalised convolutions with max-pool and ReLU, and dropout."""

    may_fuse = True  # --backend reference turns the C++ kernels off.

    def __init__(self, channels: int) -> None:
        layers: list[nn.Module] = [_GaussianNoise()]
        for maps in (16, 32):
            convolution = weight_norm(nn.Conv2d(channels, maps, 3, padding=1))
            layers += [convolution, nn.MaxPool2d(3, stride=2, padding=1), nn.ReLU(inplace=True)]
            channels = maps
        super().__init__(*layers, nn.Flatten(), Dropout(0.5))

    def forward(self, images: Tensor) -> Tensor:
        if not self._fuses(images):
            return super().forward(images)
        noise, first, _, _, second, _, _, flatten, dropout = self
        maps = noise(images).permute(0, 2, 3, 1)
        for convolution in cast(list[nn.Conv2d], [first, second]):
            maps = _ConvPoolRelu.apply(
                maps, convolution.weight.permute(0, 2, 3, 1), convolution.bias
            )
        return dropout(flatten(maps.permute(0, 3, 1, 2)))

    def _fuses(self, images: Tensor) -> bool:
        first = cast(nn.Conv2d, self[1])
        assert first.bias is not None
        return (
            self.may_fuse
            and native.CPU_PROBLEM is None
            and images.is_cpu
            and first.bias.is_cpu
            and images.dtype == first.bias.dtype == torch.float32
            and images.shape[1] == first.in_channels in _FUSED_CHANNELS
            and not (images.requires_grad or torch.is_autocast_enabled("cpu"))
        )
