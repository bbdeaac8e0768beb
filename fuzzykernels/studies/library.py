"""The data sets of a study, and a run's settings on them."""

from dataclasses import fields
from pathlib import Path
from typing import Any, NamedTuple

from torch import nn

from fuzzykernels.data import sources
from fuzzykernels.data.image_set import ImageSet
from fuzzykernels.data.options import DataOptions
from fuzzykernels.train import assemble
from fuzzykernels.train.config import recipes
from fuzzykernels.train.config.settings import Settings, parse_settings, plain
from fuzzykernels.train.models.backbones import CUSTOM
from fuzzykernels.train.progress import Progress


class Original(NamedTuple):
    """A data set before any seed has split it or hidden its labels."""

    images: ImageSet
    fingerprint: str


def storable(given: dict[str, Any]) -> dict[str, Any]:
    """The keywords of ``train`` as a run stores them."""
    is_module = isinstance(given.get("backbone"), nn.Module)
    return plain(given | {"backbone": CUSTOM} if is_module else given)


class Library:
    """Reads a data set as seldom as it can, and says once what is wrong with it."""

    def __init__(self) -> None:
        self.progress = Progress()
        self._originals: dict[tuple[Any, ...], Original] = {}
        self._said: set[str] = set()

    def original(self, data: str | Path, given: dict[str, Any]) -> Original:
        """What every seed starts from."""
        settings = self._for_reading(data, given)
        key = (data, *(getattr(settings, option.name) for option in fields(DataOptions)))
        if key not in self._originals:
            images = sources.read(data, settings, self._note)
            self._originals[key] = Original(images, images.fingerprint())
        return self._originals[key]

    def load(
        self, data: str | Path, given: dict[str, Any], selected: list[int] | None = None
    ) -> ImageSet:
        """The splits and labels that ``train`` would make, or made from its ``selected`` images."""
        return assemble.load_data(data, self._for_reading(data, given), self._note, selected)

    def complete(self, data: str | Path, given: dict[str, Any], images: ImageSet) -> Settings:
        """The settings that ``train`` would fill in."""
        return recipes.complete(parse_settings(storable(given)), sources.identify(data), images)

    def _for_reading(self, data: str | Path, given: dict[str, Any]) -> Settings:
        return recipes.before_reading(parse_settings(storable(given)), sources.identify(data))

    def _note(self, message: str) -> None:
        if message not in self._said:
            self._said.add(message)
            self.progress.note(message)
