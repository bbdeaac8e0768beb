"""A backbone with all its heads, and the description that rebuilds it."""

import copy
import math
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from fuzzykernels.data.augment import AUGMENTATIONS
from fuzzykernels.data.options import OF_PIXELS, DataOptions
from fuzzykernels.errors import UserError
from fuzzykernels.options import given_values
from fuzzykernels.train.models.backbones import CUSTOM, build_backbone
from fuzzykernels.train.models.dropout import Dropout
from fuzzykernels.train.models.timm_models import TimmBackbone, TimmConfig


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
    all_stages: bool = False  # whether a timm model's earlier stages are features too
    dropout: float = 0.0  # before the heads, if there is no hidden layer
    intensity_range: str | None = None  # These six are the settings of those names.
    stack: str | None = None
    channels: str | None = None
    image_reader: int = 1
    input_size: int = 0
    views: int = 4
    timm_configs: list[TimmConfig] = field(default_factory=list)  # Else the name says it all.

    def data_options(self, **given: Any) -> DataOptions:
        """How the run reads an image. What is ``given``, and not None, wins."""
        own = {name: getattr(self, name) for name in (*OF_PIXELS, "image_reader")}
        return DataOptions(**own | given_values(given))


class Logits(NamedTuple):
    """Two views of one matrix."""

    normal: Tensor  # (batch, normal heads, classes)
    cluster: Tensor  # (batch, cluster heads, clusters)


class Network(nn.Module):
    """Split into ``features`` and ``logits``, so that a frozen backbone's output can be cached."""

    mean: Tensor
    deviation: Tensor

    def __init__(
        self,
        architecture: Architecture,
        download: bool = False,
        custom: nn.Module | None = None,
        shared: nn.Module | None = None,
    ) -> None:
        """``custom`` is a caller's backbone to copy, and ``shared`` another network's to use."""
        super().__init__()
        self.architecture = architecture
        for name in ("mean", "deviation"):
            values = torch.tensor(getattr(architecture, name)).view(-1, 1, 1)
            self.register_buffer(name, values, persistent=False)
        self.backbone = _backbone(architecture, download, custom) if shared is None else shared
        self.to(next(self.backbone.parameters(), self.mean).device)
        # A caller's module may view its maps in ways that only the usual layout allows.
        self._layout = torch.channels_last if custom is None else torch.contiguous_format
        width = self._feature_width()
        self.hidden = nn.Sequential(Dropout(architecture.dropout))
        if architecture.hidden:
            self.hidden = nn.Sequential(
                nn.BatchNorm1d(width, affine=False),  # The stages' features differ in scale.
                nn.Linear(width, architecture.hidden, bias=False),
                nn.BatchNorm1d(architecture.hidden),
                nn.ReLU(inplace=True),
                Dropout(0.2),
            )
        self._head_shapes = (
            (architecture.normal_heads, len(architecture.classes)),
            (architecture.cluster_heads, architecture.clusters),
        )
        self._head_widths = [heads * outputs for heads, outputs in self._head_shapes]
        self.heads = nn.Linear(architecture.hidden or width, sum(self._head_widths))
        if custom is None:
            self.to(memory_format=self._layout)

    def features(self, images: Tensor) -> Tensor:
        """``images`` are floats in [0, 1]. Grey ones broadcast to a colour backbone's channels."""
        normalised = (images - self.mean).div_(self.deviation)
        features = self.backbone(normalised.contiguous(memory_format=self._layout))
        return features.flatten(2).mean(2) if features.dim() == 4 else features

    def logits(self, features: Tensor) -> Logits:
        """Every head, from one matrix product."""
        parts = self.heads(self.hidden(features)).split(self._head_widths, dim=1)
        normal, cluster = (
            part.unflatten(1, shape) for part, shape in zip(parts, self._head_shapes, strict=True)
        )
        return Logits(normal, cluster)

    def copy_onto(self, backbone: nn.Module) -> "Network":
        """A copy of all that follows the backbone, behind ``backbone`` itself."""
        return copy.deepcopy(self, {id(self.backbone): backbone})

    def fixed_views(self, images: Tensor) -> list[Tensor]:
        """The views that a prediction averages."""
        described = self.architecture
        return AUGMENTATIONS[described.augmentation].fixed_views(images)[: described.views]

    def input_pixels(self) -> int:
        """Of an image as the backbone sees it."""
        _, height, width = self.architecture.image_shape
        parts = (each for each in self.backbone.modules() if isinstance(each, TimmBackbone))
        return max([height * width, *(math.prod(each.size or ()) for each in parts)])

    def blank_view(self, count: int) -> Tensor:
        """Black images as ``features`` takes them."""
        blank = self.mean.new_zeros(count, *self.architecture.image_shape, dtype=torch.uint8)
        return self.fixed_views(blank)[0]

    @torch.no_grad()
    def _feature_width(self) -> int:
        shape = self.architecture.image_shape
        self.backbone.eval()
        try:
            _, width = self.features(self.blank_view(2)).shape
        except (AssertionError, AttributeError, RuntimeError, ValueError) as error:
            raise UserError(
                f"the backbone {self.architecture.backbone} does not turn images of "
                f"{' x '.join(map(str, shape))} into one vector or one stack of maps each "
                f"({error}); change --image-size or --backbone"
            ) from error
        return width


def _backbone(architecture: Architecture, download: bool, custom: nn.Module | None) -> nn.Module:
    name, channels = architecture.backbone, len(architecture.mean)
    if name != CUSTOM:
        if custom is not None:
            raise UserError(f"this run's backbone is {name}, so it takes no module")
        how = architecture.all_stages, architecture.input_size, architecture.timm_configs
        return build_backbone(name, channels, download, *how)
    if custom is None:
        raise UserError(
            "this run's backbone is your own module, whose code no run stores; "
            "from Python, pass one like it as backbone="
        )
    return copy.deepcopy(custom).cpu().float()
