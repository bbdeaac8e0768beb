"""The settings that a run opens with: those given, stored, or handed down by an earlier run."""

from dataclasses import asdict
from pathlib import Path
from typing import Any, NamedTuple

from fuzzykernels.data.sources import identify
from fuzzykernels.errors import UserError
from fuzzykernels.train.runs.earlier_run import network_settings
from fuzzykernels.train.runs.folder import RunFolder
from fuzzykernels.train.config.settings import Settings, flag, parse_settings

# The data's fingerprint vouches for a label file that has moved.
_MAY_CHANGE = ("backend", "device", "labels", "tensorboard")


class Opening(NamedTuple):
    """Plain values, so that they can cross between processes. A new run has only ``settings``."""

    settings: dict[str, Any]
    fingerprint: str | None = None
    selected: list[int] | None = None


def incidental(given: dict[str, Any]) -> dict[str, Any]:
    """The settings that may differ after a resume, and from one machine to another."""
    return {name: given[name] for name in _MAY_CHANGE if name in given}


def open_run(folder: RunFolder, data: str | Path, given: dict[str, Any], resume: bool) -> Opening:
    """Refuses a folder that holds something else."""
    if resume and folder.settings.exists():
        saved, fingerprint = folder.read_settings()
        settings = _resumed(saved, given, folder.path)
        return Opening(asdict(settings), fingerprint, folder.read_selected())
    folder.check_unused()
    if "start_from" in given:
        return Opening(network_settings(Path(given["start_from"]), identify(data)) | given)
    return Opening(given)


def _resumed(saved: dict[str, Any], given: dict[str, Any], out: Path) -> Settings:
    settings = parse_settings(saved | incidental(given))
    for name, value in given.items():
        if value != getattr(settings, name):
            raise UserError(
                f"{flag(name)} is {value}, but {out} started with {getattr(settings, name)}; "
                "resume with that, or choose another --out"
            )
    return settings
