"""A study's data sets, and each of its runs: whether its folder holds what is asked for."""

from pathlib import Path
from typing import Any

from fuzzykernels import formats
from fuzzykernels.data import sources
from fuzzykernels.data.image_set import ImageSet
from fuzzykernels.data.options import DataOptions
from fuzzykernels.errors import UserError
from fuzzykernels.options import flag, options_of
from fuzzykernels.progress import Progress
from fuzzykernels.studies.plans import Arm
from fuzzykernels.train import train
from fuzzykernels.trainer.methods import parse_request
from fuzzykernels.trainer.run_data import data_as_started, load_data, with_inherited
from fuzzykernels.trainer.run_folder import RunFolder
from fuzzykernels.trainer.settings import PER_MACHINE, Request, Settings, as_stored


class Library:
    """Reads a data set as seldom as it can, and says once what is wrong with it."""

    def __init__(self) -> None:
        self.progress = Progress()
        self._originals: dict[tuple[Any, ...], ImageSet] = {}
        self._said: set[str] = set()

    def request(self, data: str | Path, given: dict[str, Any]) -> Request:
        """The settings that ``train`` would open with."""
        request = parse_request(with_inherited(as_stored(given), data))
        return request.opened(data, sources.identify(data))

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
        return self.request(data, given).completed(sources.identify(data), images)

    def _note(self, message: str) -> None:
        if message not in self._said:
            self._said.add(message)
            self.progress.note(message)


class Run:
    """``study.json`` in its folder records a check that passed, so the next one is quick."""

    def __init__(self, arm: Arm, seed: int, out: Path, library: Library) -> None:
        self.arm, self.seed, self.library = arm, seed, library
        self.folder = RunFolder(out / "runs" / f"{arm.folder}-seed-{seed}")
        self.given: dict[str, Any] = arm.settings | {"seed": seed, "method": arm.method}
        self._request = parse_request(self.given)
        self.kept: list[str] = []  # stored settings that were not given, and are not the defaults
        self._record = self.folder.path / "study.json"

    @property
    def is_finished(self) -> bool:
        """Whether it has its scores."""
        return self.folder.metrics.exists()

    def check(self, keeps_stored_settings: bool) -> None:
        """Refuse a folder that was started with other settings or data."""
        if not self.folder.settings.exists() or self._is_recorded():
            return
        stored = self.folder.read_settings()
        for name, value in self._asked().items():
            if value != (found := stored.request.value(name)):
                raise self._refusal(f"{flag(name)} is {value}, but it started with {found}")
        images, started = self.images(), stored.request.given
        chosen = ["original_size", *["augmentation"] * started["chose_augmentation"]]  # by labels
        given = {name: started[name] for name in chosen} | self.given
        wanted = self.library.complete(self.arm.data, given, images).stored()
        del wanted["chose_augmentation"]
        del wanted["precision"]  # Its default follows the device, and a given one is checked above.
        self.kept = [
            f"{flag(name)} {started[name]}"
            for name, value in wanted.items()
            if name not in PER_MACHINE and started.get(name) not in (None, value)
        ]
        if self.kept and not keeps_stored_settings:
            raise self._refusal(f"it started with {', '.join(self.kept)}")

    def finish(self) -> None:
        """Train what is left of a run that has passed its check."""
        if self.is_finished:
            self.library.progress.note(f"{self.folder.path} is already finished")
        else:
            self.library.progress.note(f"Training {self.folder.path}")
            train(data=self.arm.data, out=self.folder.path, resume=True, **self.given)
        if not (self.kept or self._is_recorded()):
            formats.write_json(self._record, self._description())

    def stored_request(self) -> Request:
        """The settings that the run started with, and the label file where it is now."""
        moved = {name: value for name, value in self._request.given.items() if name in PER_MACHINE}
        return parse_request(self.folder.read_settings().request.given | moved)

    def images(self) -> ImageSet:
        """The splits and labels that the run started with."""
        return self.library.load(self.arm.data, self.stored_request(), self.folder)

    def _asked(self) -> dict[str, Any]:
        given = self._request.given
        return {name: value for name, value in given.items() if name not in PER_MACHINE}

    def _description(self) -> dict[str, Any]:
        original = self.library.original(self.arm.data, self.given)
        return {"given": self._asked(), "data": original.fingerprint()}

    def _is_recorded(self) -> bool:
        if not self._record.exists():
            return False
        return self._description().items() <= formats.read_json(self._record).items()

    def _refusal(self, reason: str) -> UserError:
        return UserError(
            f"{self.folder.path} is not a run of this study: {reason}; "
            "repeat what it started with, choose another --out, or delete it"
        )
