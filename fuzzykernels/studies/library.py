"""The data sets of a study, and a run's settings on them."""

from pathlib import Path
from typing import Any

from fuzzykernels.data import sources
from fuzzykernels.data.image_set import ImageSet
from fuzzykernels.data.options import DataOptions
from fuzzykernels.options import options_of
from fuzzykernels.train.config import recipes
from fuzzykernels.train.config.request import Request, as_stored
from fuzzykernels.train.config.settings import Settings
from fuzzykernels.train.methods import parse_request
from fuzzykernels.train.progress import Progress
from fuzzykernels.train.run_data import data_as_started, load_data
from fuzzykernels.train.runs.folder import RunFolder
from fuzzykernels.train.runs.initial_config import with_inherited


class Library:
    """Reads a data set as seldom as it can, and says once what is wrong with it."""

    def __init__(self) -> None:
        self.progress = Progress()
        self._originals: dict[tuple[Any, ...], ImageSet] = {}
        self._said: set[str] = set()

    def request(self, data: str | Path, given: dict[str, Any]) -> Request:
        """The settings that ``train`` would open with."""
        request = parse_request(with_inherited(as_stored(given), data))
        return recipes.with_image_size(request, sources.identify(data))

    def original(self, data: str | Path, given: dict[str, Any]) -> ImageSet:
        """The data set before any seed has split it or hidden its labels."""
        request = self.request(data, given)
        key = (data, *map(request.value, options_of(DataOptions)))
        if key not in self._originals:
            self._originals[key] = sources.read(data, request, self._note)
        return self._originals[key]

    def load(self, data: str | Path, request: Request, run: RunFolder | None = None) -> ImageSet:
        """The splits and labels that ``train`` would make, or made for a ``run``."""
        if run is None:
            return load_data(data, request, self._note)
        return data_as_started(run, data, request, self._note)

    def complete(self, data: str | Path, given: dict[str, Any], images: ImageSet) -> Settings:
        """The settings that ``train`` would fill in."""
        return recipes.complete(self.request(data, given), sources.identify(data), images)

    def _note(self, message: str) -> None:
        if message not in self._said:
            self._said.add(message)
            self.progress.note(message)
