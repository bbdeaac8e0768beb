"""The settings that a user asked for, before a recipe has completed them."""

import tomllib
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from torch import nn

from fuzzykernels.errors import UserError
from fuzzykernels.options import check_value, given_values, options_of
from fuzzykernels.train.config.settings import Recipe, RunOptions, Settings
from fuzzykernels.train.models.backbones import CUSTOM

PATHS = ("labels", "start_from")
# These may differ from one machine to another. The data's fingerprint vouches for a label file.
PER_MACHINE = ("backend", "device", "labels", "tensorboard")


@dataclass(frozen=True, kw_only=True)
class Request(RunOptions):
    """Checked settings. ``given`` has them all, and nothing that was left to a default."""

    recipe: type[Recipe]
    given: dict[str, Any]

    @classmethod
    def of(cls, recipe: type[Recipe], given: dict[str, Any]) -> Self:
        """A request for settings that the recipe has."""
        declared = options_of(recipe.settings_type)
        for name, value in given.items():
            check_value(declared[name], value)
        own = {name: given[name] for name in options_of(cls) if name in given}
        return cls(recipe=recipe, given=given, **own)

    def settings(self) -> Settings:
        """The settings of a request that leaves nothing to its recipe, as a stored one does."""
        return self.recipe.settings_type(**self.given)

    def value(self, name: str) -> Any:
        """A setting as it was given, or its fixed default, or None."""
        return self.given.get(name, getattr(self.recipe.settings_type, name, None))


def own_backbone(given: dict[str, Any]) -> nn.Module | None:
    """The caller's own module, if the keywords of ``train`` have one."""
    return given["backbone"] if isinstance(given.get("backbone"), nn.Module) else None


def as_stored(given: dict[str, Any]) -> dict[str, Any]:
    """The keywords of ``train`` that have a value, as a run stores them."""
    values = given_values(given)
    for name in PATHS:
        if isinstance(values.get(name), str | Path):
            values[name] = str(Path(values[name]).expanduser().absolute())
    return values if own_backbone(given) is None else values | {"backbone": CUSTOM}


def resume_overrides(given: dict[str, Any]) -> dict[str, Any]:
    """The given settings that may differ from those that a run started with."""
    return {name: given[name] for name in (*PER_MACHINE, "precision") if name in given}


def read_config(path: Path) -> dict[str, Any]:
    """The settings in a TOML file, named like their flags. Paths are relative to the file."""
    try:
        table = tomllib.loads(path.read_text("utf-8-sig"))
    except (tomllib.TOMLDecodeError, UnicodeDecodeError) as error:
        raise UserError(f"{path} is not a TOML file in UTF-8 ({error})") from error
    settings = {name.lower().replace("-", "_"): value for name, value in table.items()}
    if len(settings) < len(table):
        raise UserError(f"{path} gives a setting twice, in two spellings")
    for name in PATHS:
        if isinstance(settings.get(name), str):
            settings[name] = path.parent / Path(settings[name]).expanduser()
    return settings
