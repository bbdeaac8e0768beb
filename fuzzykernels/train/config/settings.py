"""The settings that every method has, and how a method declares its own."""

from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

from fuzzykernels.data.augment import AUGMENTATIONS
from fuzzykernels.data.image_set import Source
from fuzzykernels.data.options import DataOptions
from fuzzykernels.errors import UserError
from fuzzykernels.options import option, options_of


@dataclass(frozen=True, kw_only=True)
class RunOptions(DataOptions):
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
    seed: int = option(int, "seed of every random choice", 0, limits=(0, 2**32 - 1))
    start_from: str | None = option(
        str, "a finished run whose weights to start from", None, metavar="RUN"
    )
    tensorboard: bool = option(bool, "also log each epoch to RUN/tensorboard", False)
    backend: str = option(str, "backend of the losses; `fuzzykernels doctor` lists them", "auto")
    device: str = option(str, "cpu, cuda or cuda:N; auto takes a GPU if there is one", "auto")

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.selection != "random" and self.labeled is None:
            raise UserError(f"--selection {self.selection} needs --labeled, the number to select")


@dataclass(frozen=True, kw_only=True)
class Settings(RunOptions):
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
    backbone: str = option(
        str,
        "small-cnn, study-cnn, iic-resnet34, a timm model by its name, as hf-hub:OWNER/MODEL or "
        "as local-dir:FOLDER, or several of those side by side, as A+B",
    )
    input_size: int = option(
        int,
        "side in pixels at which a timm model sees images; 0 for the model's own, if it has one",
        limits=(0, 1024),
    )
    views: int = option(int, "most views that a prediction averages", limits=(1, 4))
    pretrained: bool = option(bool, "start a timm model from its published weights")
    finetune: bool = option(bool, "train a pretrained backbone too")
    augmentation: str = option(
        str, "the changes that leave an image's class alone", choices=tuple(AUGMENTATIONS)
    )
    precision: str = option(
        str,
        "of the backbone in training (default: bfloat16 where that is fast and safe, else float32)",
        choices=("float32", "bfloat16", "float16"),
    )
    feature_precision: str = option(
        str,
        "of a frozen backbone's cached features; bfloat16 is faster, but `predict` then differs",
        "float32",
        choices=("float32", "bfloat16"),
    )

    def stored(self) -> dict[str, Any]:
        """The value of each setting that has a flag."""
        return {name: getattr(self, name) for name in options_of(self)}


class PaperPreset(NamedTuple):
    """The network and the images of a method's ``--preset paper``."""

    backbone: str
    augmentation: str
    backbone_from_scratch: str | None = None  # with --no-pretrained
    image_size: int | None = None
    dropout: float = 0.0
    finetunes: bool = False  # a pretrained backbone, in every phase and under linear heads


class Setup(NamedTuple):
    """What is settled before a method gives its defaults."""

    is_paper: bool
    pretrained: bool
    finetune: bool
    source: Source
    classes: int
    images: int  # that train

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
