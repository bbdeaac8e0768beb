"""Features with no training, for the commands that only look at images."""

from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from torch import Tensor

from fuzzykernels import machine
from fuzzykernels.data.image_set import ImageSet, Source
from fuzzykernels.data.sources import identify
from fuzzykernels.features.backbones import CUSTOM, is_timm
from fuzzykernels.features.cached import CachedFeatures
from fuzzykernels.features.computed import Descriptors, Features, Images
from fuzzykernels.features.encoder import Encoder, Encoding
from fuzzykernels.features.invariances import Witness
from fuzzykernels.features.settings import (
    FeatureOptions,
    FeatureSettings,
    check_weights,
    feature_defaults,
    opening_defaults,
)
from fuzzykernels.options import check_value, given_values, options_of
from fuzzykernels.progress import Progress


class Viewer:
    """Sees ``data`` as a run with the ``given`` settings would at its start."""

    def __init__(self, data: str | Path, given: dict[str, Any], progress: Progress) -> None:
        """Checks the settings, of which ``options`` has those that read the data."""
        declared, given = options_of(FeatureSettings), given_values(given)
        if isinstance(given.get("labels"), str | Path):
            given["labels"] = str(Path(given["labels"]).expanduser().absolute())
        given = {name: value for name, value in given.items() if name in declared}
        for name, value in given.items():
            check_value(declared[name], value)
        if given.get("backbone") == CUSTOM:  # Its module is not at hand, so descriptors stand in.
            given |= {"pretrained": False, "finetune": False}
        self.source: Source = identify(data)
        self._given = opening_defaults(given, data, self.source) | given
        own = self._given.keys() & options_of(FeatureOptions)
        self.options = FeatureOptions(**{name: self._given[name] for name in own})
        self.device, self.progress = machine.choose_device(self.options.device), progress

    def check_weights(self) -> None:
        """Refuse a backbone that cannot be had."""
        check_weights(self._given, self.source)

    def features(
        self, data: ImageSet, caches: bool = True
    ) -> tuple[Callable[[Tensor], Iterator[Tensor]], FeatureSettings]:
        """Those that training would cache, or descriptors if it has no pretrained ones."""
        images = Images(data.images, self.device)
        witness = Witness(data, images, self._given, self.source)
        given = witness.decisions(self.progress) | self._given
        settings = FeatureSettings(**feature_defaults(given, self.source, data) | given)
        if not settings.pretrained:
            return Descriptors(images, settings.original_size), settings
        encoder = Encoder(Encoding.of(data, settings), True, shared=witness.backbone_for(settings))
        features = Features(encoder.to(self.device), images)
        if caches and is_timm(settings.backbone):
            features = CachedFeatures(features, settings, self.progress, keep=True)
        return features.in_chunks, settings
