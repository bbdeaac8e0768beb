"""Dropout that is sparing with random numbers, which a CPU draws one at a time."""

import torch
from torch import Tensor, nn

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
