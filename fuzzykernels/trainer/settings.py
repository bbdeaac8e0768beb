"""The settings that every method has, how a method declares its own, and a user's request."""

import tomllib
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar, NamedTuple, Self

from torch import nn

from fuzzykernels import machine
from fuzzykernels.data.image_set import ImageSet, Source, Split
from fuzzykernels.errors import UserError
from fuzzykernels.features.backbones import CUSTOM
from fuzzykernels.features.settings import (
    FeatureOptions,
    FeatureSettings,
    PaperPreset,
    are_thumbnails,
    feature_defaults,
    opening_defaults,
)
from fuzzykernels.options import check_value, given_values, option, options_of

_HIDDEN = 512
PATHS = ("labels", "start_from")
# These may differ from one machine to another. The data's fingerprint vouches for a label file.
PER_MACHINE = ("backend", "device", "labels", "tensorboard")


@dataclass(frozen=True, kw_only=True)
class RunOptions(FeatureOptions):
    """The settings whose defaults depend on neither the method nor the data."""

    method: str = option(str, "what to train", "")
    preset: str = option(
        str, "the recipe that fills in the rest", "default", choices=("default", "paper")
    )
    labeled: int | None = option(
        int, "keep this many labels, balanced over classes (default: all)", None, limits=(1, 10**9)
    )
    selection: str = option(
        str,
        "how --labeled chooses: balanced by their labels, or as `fuzzykernels select` does",
        "random",
        choices=("random", "typical"),
    )
    steps: int | None = option(
        int, "batches in an epoch (default: the method's own count)", None, limits=(1, 10**6)
    )
    start_from: str | None = option(
        str, "a finished run whose weights to start from", None, metavar="RUN"
    )
    tensorboard: bool = option(bool, "also log each epoch to RUN/tensorboard", False)
    backend: str = option(str, "backend of the losses; `fuzzykernels doctor` lists them", "auto")

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.selection != "random" and self.labeled is None:
            raise UserError(f"--selection {self.selection} needs --labeled, the number to select")


@dataclass(frozen=True, kw_only=True)
class Settings(RunOptions, FeatureSettings):
    """The completed settings of a run. A recipe fills in the fields that have no default."""

    epochs: int = option(
        int, "length of the main phase; the others scale with it", limits=(1, 100_000)
    )
    learning_rate: float = option(
        float, "of the main phase; the others scale with it", limits=(1e-9, 10)
    )
    batch_size: int = option(
        int, "images in a batch, however many views each has", limits=(2, 65_536)
    )
    hidden_width: int = option(
        int, "of a layer between the backbone and the heads; 0 for none", limits=(0, 8192)
    )

    @property
    def starts_untrained(self) -> bool:
        """Whether the backbone at first cannot say which images are alike."""
        return not (self.pretrained or self.start_from)

    def stored(self) -> dict[str, Any]:
        """The value of each setting that has a flag."""
        return {name: getattr(self, name) for name in options_of(self)}


class Setup(NamedTuple):
    """What is settled before a method gives its defaults."""

    is_paper: bool
    pretrained: bool
    finetune: bool
    thumbnails: bool  # whether the images are small and grey, as MNIST's are
    on_gpu: bool
    classes: int
    images: int  # that train
    labels: int  # of those

    @property
    def has_good_features(self) -> bool:
        """Whether a default recipe can trust the neighbour graph from the start."""
        return self.pretrained and not self.is_paper


class Recipe:
    """What a method declares about its settings. Its own flags are its ``settings_type``'s."""

    settings_type: ClassVar[type[Settings]] = Settings
    paper: ClassVar[PaperPreset | None] = None
    needs_labels: ClassVar[bool] = True
    # What runs were trained with that are older than a setting, whatever its default is now.
    settings_if_not_stored: ClassVar[dict[str, Any]] = {}

    @classmethod
    def defaults(cls, setup: Setup) -> dict[str, Any]:
        """Values for ``epochs``, ``learning_rate``, ``batch_size`` and the method's own fields."""
        return {"epochs": 30, "learning_rate": 3e-3, "batch_size": 130}

    @classmethod
    def reads(cls, name: str) -> bool:
        """Whether the method has a setting of that name."""
        return name in options_of(cls.settings_type) and (name != "preset" or bool(cls.paper))

    @classmethod
    def published(cls, options: RunOptions) -> PaperPreset | None:
        """The method's ``paper``, if the options ask for it."""
        return cls.paper if options.preset == "paper" else None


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

    @property
    def paper(self) -> PaperPreset | None:
        """The method's published network and images, if they are asked for."""
        return self.recipe.published(self)

    def opened(self, data: str | Path, source: Source) -> Self:
        """With the one default that reading the images needs."""
        return self.adding(opening_defaults(self.given, data, source, self.paper))

    def adding(self, settings: dict[str, Any]) -> Self:
        """With those of ``settings`` that were not given."""
        return self.of(self.recipe, settings | self.given)

    def completed(self, source: Source, data: ImageSet) -> Settings:
        """With every default that the method reads."""
        own = feature_defaults(self.given, source, data, self.paper)
        setup = Setup(
            is_paper=bool(self.paper),
            pretrained=own["pretrained"],
            finetune=own["finetune"],
            thumbnails=are_thumbnails(data.images),
            on_gpu=machine.choose_device(self.device).type == "cuda",
            classes=len(data.classes),
            images=len(data.rows(Split.TRAIN, Split.UNLABELED)),
            labels=len(data.labelled_rows()),
        )
        own |= {"scoring": data.scoring, "hidden_width": usual_hidden_width(own, self.paper)}
        return self.recipe.settings_type(**own | self.recipe.defaults(setup) | self.given)

    def settings(self) -> Settings:
        """The settings of a request that leaves nothing to its recipe, as a stored one does."""
        return self.recipe.settings_type(**self.given)

    def value(self, name: str) -> Any:
        """A setting as it was given, or its fixed default, or None."""
        return self.given.get(name, getattr(self.recipe.settings_type, name, None))


def usual_hidden_width(settings: dict[str, Any], paper: PaperPreset | None) -> int:
    """Behind a frozen backbone, linear heads alone have too little to learn with."""
    return _HIDDEN if settings["pretrained"] and not (paper and paper.finetunes) else 0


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
