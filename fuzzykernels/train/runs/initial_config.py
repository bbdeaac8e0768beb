"""The settings that a run opens with: those given, stored, or inherited from an earlier run."""

from pathlib import Path
from typing import Any, NamedTuple

from fuzzykernels.data.options import OF_PIXELS
from fuzzykernels.data.sources import Source, identify
from fuzzykernels.errors import UserError
from fuzzykernels.options import check_names, flag
from fuzzykernels.train.config.request import resume_overrides
from fuzzykernels.train.methods import FLAGS
from fuzzykernels.train.runs.folder import RunFolder


class InitialConfig(NamedTuple):
    """JSON values, so that they can cross between processes. A new run has only ``settings``."""

    settings: dict[str, Any]
    fingerprint: str | None = None


def initial_config(
    folder: RunFolder, data: str | Path, given: dict[str, Any], resume: bool
) -> InitialConfig:
    """What to train with. Refuses a folder that holds something else."""
    check_names(given, FLAGS)
    if not (resume and folder.settings.exists()):
        folder.check_unused()
        return InitialConfig(with_inherited(given, data))
    stored = folder.read_settings()
    for name, value in given.items():
        if name not in resume_overrides(given) and value != (started := stored.request.value(name)):
            raise UserError(
                f"{flag(name)} is {value}, but {folder.path} started with {started}; "
                "resume with that, or choose another --out"
            )
    return InitialConfig(stored.request.given, stored.fingerprint)


def with_inherited(given: dict[str, Any], data: str | Path) -> dict[str, Any]:
    """``given``, and what makes a network fit its ``start_from``, and keeps that run's groups."""
    if "start_from" not in given:
        return given
    folder = RunFolder(Path(given["start_from"]))
    if not (folder.weights.is_file() and folder.settings.is_file()):
        raise UserError(f"--start-from is {folder.path}, which is no finished run")
    names = ["backbone", "pretrained", "augmentation", "input_size", "views"]
    names += ["image_size", *OF_PIXELS] if identify(data) is Source.IMAGE_FOLDER else []
    stored = folder.read_settings().request.given
    names += ["groups"] if given.get("labels") == stored.get("labels") else []
    return {name: stored[name] for name in names if name in stored} | given
