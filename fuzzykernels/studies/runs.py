"""One run of a study: whether its folder holds what is asked for, and what it holds."""

from pathlib import Path
from typing import Any

from fuzzykernels.data.image_set import ImageSet
from fuzzykernels.errors import UserError
from fuzzykernels.options import flag
from fuzzykernels.studies.library import Library
from fuzzykernels.studies.plans import Arm
from fuzzykernels.train import train
from fuzzykernels.train.config.request import PER_MACHINE, Request
from fuzzykernels.train.methods import parse_request
from fuzzykernels.train.runs import formats
from fuzzykernels.train.runs.folder import RunFolder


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
        wanted = self.library.complete(self.arm.data, self.given, images).stored()
        del wanted["precision"]  # Its default follows the device, and a given one is checked above.
        if started["augmentation"] == "mirror" and wanted["pretrained"]:
            del wanted["augmentation"]  # A run may choose this one by looking at the images.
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
