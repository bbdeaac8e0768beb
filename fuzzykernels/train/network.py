"""A backbone with all its heads, and the description that rebuilds it."""

from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor, nn

from fuzzykernels.errors import UserError
from fuzzykernels.train.backbones import build_backbone


@dataclass(frozen=True)
class Architecture:
    """Stored with the weights, so its fields are part of their format."""

    backbone: str
    image_shape: list[int]  # channels, height, width
    mean: list[float]  # of each channel, on a scale of 0 to 1
    deviation: list[float]
    augmentation: str  # decides the views that predictions are averaged over
    hidden: int  # width of the layer before the heads; 0 for none
    classes: list[str]
    normal_heads: int
    clusters: int
    cluster_heads: int


class Logits(NamedTuple):
    """Two views of one matrix."""

    normal: Tensor  # (batch, normal heads, classes)
    cluster: Tensor  # (batch, cluster heads, clusters)


class Network(nn.Module):
    """Split into ``features`` and ``logits``, so that a frozen backbone's output can be cached."""

    mean: Tensor
    deviation: Tensor

    def __init__(self, architecture: Architecture, download: bool = False) -> None:
        super().__init__()
        self.architecture = architecture
        for name in ("mean", "deviation"):
            values = torch.tensor(getattr(architecture, name)).view(-1, 1, 1)
            self.register_buffer(name, values, persistent=False)
        self.backbone = build_backbone(architecture.backbone, len(architecture.mean), download)
        width = self._feature_width()
        self.hidden = nn.Sequential()
        if architecture.hidden:
            self.hidden = nn.Sequential(
                nn.Linear(width, architecture.hidden, bias=False),
                nn.BatchNorm1d(architecture.hidden),
                nn.ReLU(inplace=True),
                nn.Dropout(0.3),
            )
        self._head_shapes = (
            (architecture.normal_heads, len(architecture.classes)),
            (architecture.cluster_heads, architecture.clusters),
        )
        self._head_widths = [heads * outputs for heads, outputs in self._head_shapes]
        self.heads = nn.Linear(architecture.hidden or width, sum(self._head_widths))
        self.to(memory_format=torch.channels_last)

    def features(self, images: Tensor) -> Tensor:
        """``images`` are floats in [0, 1]. Grey ones broadcast to a colour backbone's channels."""
        normalised = (images - self.mean).div_(self.deviation)
        return self.backbone(normalised.contiguous(memory_format=torch.channels_last))

    def logits(self, features: Tensor) -> Logits:
        """Every head, from one matrix product."""
        parts = self.heads(self.hidden(features)).split(self._head_widths, dim=1)
        normal, cluster = (
            part.unflatten(1, shape) for part, shape in zip(parts, self._head_shapes, strict=True)
        )
        return Logits(normal, cluster)

    @torch.no_grad()
    def _feature_width(self) -> int:
        shape = self.architecture.image_shape
        self.backbone.eval()
        try:
            return self.features(torch.zeros(1, *shape)).shape[1]
        except (AssertionError, RuntimeError) as error:
            raise UserError(
                f"{self.architecture.backbone} cannot take images of {shape[1]} x {shape[2]} "
                f"pixels ({error}); change --image-size or --backbone"
            ) from error
