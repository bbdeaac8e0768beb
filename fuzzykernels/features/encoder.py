"""A backbone with what it expects of images, and the description that rebuilds it."""

import copy
import math
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from fuzzykernels.data.augment import AUGMENTATIONS
from fuzzykernels.data.image_set import ImageSet, Split
from fuzzykernels.data.options import OF_PIXELS, DataOptions
from fuzzykernels.errors import UserError
from fuzzykernels.features.backbones import CUSTOM, build_backbone, is_timm, normalisation
from fuzzykernels.features.settings import FeatureSettings
from fuzzykernels.features.timm_models import TimmBackbone, TimmConfig, timm_configs
from fuzzykernels.options import given_values

_NORMALISATION_PIXELS = 2**22
_SIZE_WAVES, _HIGHEST_FREQUENCY = 64, 3.0  # radians for a factor of e


@dataclass(frozen=True, kw_only=True)
class Encoding:
    """Stored with the weights, so its fields are part of their format."""

    backbone: str
    image_shape: list[int]  # channels, height, width
    mean: list[float]  # of each channel, on a scale of 0 to 1
    deviation: list[float]
    augmentation: str  # decides the views that predictions are averaged over
    all_stages: bool = False  # whether a timm model's earlier stages are features too
    timm_configs: list[TimmConfig] = field(default_factory=list)  # Else the name says it all.
    intensity_range: str | None = None  # From here on, they are the settings of those names.
    stack: str | None = None
    channels: str | None = None
    image_reader: int = 1
    input_size: int = 0
    views: int = 4
    original_size: bool = False

    @staticmethod
    def of(data: ImageSet, settings: FeatureSettings, all_stages: bool = True) -> "Encoding":
        """A built-in backbone's normalisation is measured on the images that train."""
        _, channels, height, width = data.images.shape
        rows = data.rows(Split.TRAIN, Split.UNLABELED)
        rows = rows if len(rows) else torch.arange(len(data.names))
        stride = 1 + len(rows) * height * width // _NORMALISATION_PIXELS
        sample = data.images[rows[::stride] if data.images.holds_pixels else rows[:1]]
        configs = timm_configs(settings.backbone) if is_timm(settings.backbone) else []
        mean, deviation = normalisation(settings.backbone, configs, sample)
        same = ("backbone", "augmentation", *OF_PIXELS, "image_reader", "input_size", "views")
        return Encoding(
            image_shape=[channels, height, width],
            mean=mean,
            deviation=deviation,
            all_stages=all_stages,
            timm_configs=configs,
            **{name: getattr(settings, name) for name in (*same, "original_size")},
        )

    def data_options(self, **given: Any) -> DataOptions:
        """How the run reads an image. What is ``given``, and not None, wins."""
        own = {name: getattr(self, name) for name in (*OF_PIXELS, "image_reader")}
        return DataOptions(**own | given_values(given))


def with_sizes(features: Tensor, sizes: Tensor) -> Tensor:
    """``(images, ..., width)`` features, and after them each image's original size.

    One number would be lost among the others. Waves of its logarithm have the weight of many, and
    are alike for sizes within a factor of about 1.5.
    """
    frequencies = torch.arange(1, _SIZE_WAVES + 1, device=sizes.device) / _SIZE_WAVES
    phases = sizes.log().view(-1, *[1] * (features.dim() - 1)) * frequencies * _HIGHEST_FREQUENCY
    waves = torch.cat([phases.sin(), phases.cos()], -1).expand(*features.shape[:-1], -1)
    return torch.cat([features, waves.to(features.dtype)], -1)


class Encoder(nn.Module):
    """From images to one vector each, whose ``width`` counts any original size."""

    mean: Tensor
    deviation: Tensor

    def __init__(
        self,
        architecture: Encoding,
        download: bool = False,
        custom: nn.Module | None = None,
        shared: nn.Module | None = None,
    ) -> None:
        """``custom`` is a caller's backbone to copy, and ``shared`` another encoder's to use."""
        super().__init__()
        self.architecture = architecture
        for name in ("mean", "deviation"):
            values = torch.tensor(getattr(architecture, name)).view(-1, 1, 1)
            self.register_buffer(name, values, persistent=False)
        self.backbone = _backbone(architecture, download, custom) if shared is None else shared
        self.to(next(self.backbone.parameters(), self.mean).device)
        # A caller's module may view its maps in ways that only the usual layout allows.
        self._layout = torch.channels_last if custom is None else torch.contiguous_format
        self.width = self._feature_width() + 2 * _SIZE_WAVES * architecture.original_size
        if custom is None:
            self.to(memory_format=self._layout)

    def features(self, images: Tensor) -> Tensor:
        """``images`` are floats in [0, 1]. Grey ones broadcast to a colour backbone's channels."""
        normalised = (images - self.mean).div_(self.deviation)
        features = self.backbone(normalised.contiguous(memory_format=self._layout))
        return features.flatten(2).mean(2) if features.dim() == 4 else features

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


def _backbone(architecture: Encoding, download: bool, custom: nn.Module | None) -> nn.Module:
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


class Standardiser(NamedTuple):
    """To zero mean and unit deviation. A feature that hardly varies is noise, and stays small."""

    mean: Tensor
    deviation: Tensor

    @classmethod
    def of(cls, features: Tensor) -> "Standardiser":
        deviation, mean = torch.std_mean(features, 0, correction=0)
        return cls(mean, (deviation + 1e-3 * deviation.mean()).clamp(min=1e-20))

    def __call__(self, features: Tensor) -> Tensor:
        return (features - self.mean).div_(self.deviation)
