"""Layers that are faster on a CPU than torch's own."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.overrides import TorchFunctionMode

_MASK_OF_BYTE = 2.0 * (torch.arange(256)[:, None] >> torch.arange(8) & 1)


def _random_bytes(count: int) -> Tensor:
    words = torch.empty(-(-count // 8), dtype=torch.int64).random_(-(2**63), None)
    return words.view(torch.uint8)


class Dropout(nn.Dropout):
    """One bit an element at a rate of one half. Else 16, with the rate rounded to match."""

    def forward(self, features: Tensor) -> Tensor:
        if not (self.training and features.is_cpu and 0 < self.p < 1):
            return super().forward(features)
        count = features.numel()
        if self.p == 0.5:
            mask = _MASK_OF_BYTE.index_select(0, _random_bytes(-(-count // 8)).int()).flatten()
        else:
            dropped = int(self.p * 2**16)
            is_kept = _random_bytes(2 * count).view(torch.int16) >= dropped - 2**15
            mask = is_kept.view(torch.uint8).float().mul_(2**16 / (2**16 - dropped))
        return features * mask[:count].view_as(features)


class linear_as_convolution(TorchFunctionMode):
    """A context in which linear layers run as 1×1 convolutions, with the same values.

    torch gives matrix products to MKL and convolutions to oneDNN, which is half again as fast on
    AMD's processors.
    """

    def __torch_function__(
        self, function: Callable[..., Any], types: Any, arguments: Any = (), keywords: Any = None
    ) -> Any:
        if function is not functional.linear or keywords or len(arguments) != 3:
            return function(*arguments, **(keywords or {}))
        inputs, weight, bias = arguments
        pixels = inputs.reshape(1, -1, 1, inputs.shape[-1]).permute(0, 3, 1, 2)
        outputs = functional.conv2d(pixels, weight[:, :, None, None], bias)
        return outputs.permute(0, 2, 3, 1).reshape(*inputs.shape[:-1], len(weight))
