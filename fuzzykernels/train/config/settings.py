"""Every setting of a run, with its default and help. The command's flags are made from these."""

import tomllib
from dataclasses import Field, dataclass, field, fields
from pathlib import Path
from typing import Any

import numpy as np

from fuzzykernels.data.augment import AUGMENTATIONS
from fuzzykernels.data.options import DataOptions
from fuzzykernels.errors import UserError

_FOC = ("foc", "foc-light")
_CONSISTENCY = ("temporal-ensembling", "pi", "mean-teacher", "pseudo-label", "fixmatch")
_BASELINES = ("supervised", "pi", "mean-teacher", "pseudo-label", "fixmatch", "iic", "scan")
METHOD_NAMES = (*_FOC, "temporal-ensembling", *_BASELINES)
PATHS = ("labels", "start_from")


def _setting(default: Any, kind: type, help: str, **rules: Any) -> Any:
    """``rules``: the allowed ``choices`` or ``limits``, and the ``methods`` that read it."""
    return field(default=default, metadata={"kind": kind, "help": help, **rules})


@dataclass(frozen=True, kw_only=True)
class Settings(DataOptions):
    """A default of ``None`` depends on the recipe, and is filled in as a run starts."""

    method: str = field(metadata={"kind": str, "help": "what to train", "choices": METHOD_NAMES})
    preset: str = _setting(
        "default",
        str,
        "the recipe that fills in the rest",
        choices=("default", "paper"),
        methods=(*_FOC, "temporal-ensembling"),
    )
    labeled: int | None = _setting(
        None, int, "keep this many labels, balanced over classes (default: all)", limits=(1, 10**9)
    )
    selection: str = _setting(
        "random",
        str,
        "how --labeled chooses: balanced by their labels, or as `fuzzykernels select` does",
        choices=("random", "typical"),
    )
    epochs: int | None = _setting(
        None, int, "length of the main phase; the others scale with it", limits=(1, 100_000)
    )
    steps: int | None = _setting(
        None, int, "batches in an epoch (default: the method's own count)", limits=(1, 10**6)
    )
    learning_rate: float | None = _setting(
        None, float, "of the main phase; the others scale with it", limits=(1e-9, 10)
    )
    seed: int = _setting(0, int, "seed of every random choice", limits=(0, 2**32 - 1))
    backbone: str | None = _setting(None, str, "small-cnn, study-cnn, iic-resnet34 or a timm model")
    pretrained: bool | None = _setting(None, bool, "start a timm model from its published weights")
    finetune: bool | None = _setting(None, bool, "train a pretrained backbone too")
    start_from: str | None = _setting(
        None, str, "a finished run whose weights to start from", metavar="RUN"
    )
    augmentation: str | None = _setting(
        None, str, "the changes that leave an image's class alone", choices=tuple(AUGMENTATIONS)
    )
    clusters: int | None = _setting(
        None, int, "outputs of each overclustering head", limits=(2, 4096), methods=_FOC
    )
    batch_size: int | None = _setting(
        None, int, "images in a batch, however many views each has", limits=(2, 65_536)
    )
    repetitions: int | None = _setting(
        None, int, "triplets of each image in a batch", limits=(1, 16), methods=_FOC
    )
    max_unlabeled: float = _setting(
        0.5, float, "largest share of unlabelled images in a batch", limits=(0, 0.99), methods=_FOC
    )
    neighbours: int | None = _setting(
        None,
        int,
        "draw an image's second view from this many similar images; 0 is the paper's way",
        limits=(0, 100),
        methods=("foc",),
    )
    alternate: bool | None = _setting(
        None, bool, "train the two types of head on alternate steps, not together", methods=_FOC
    )
    warm_up: bool | None = _setting(None, bool, "start with no labels", methods=("foc",))
    mutual_information: bool = _setting(
        True, bool, "use mutual information after the warm-up", methods=("foc",)
    )
    information_weight: float | None = _setting(
        None, float, "its weight then, the paper's λu", limits=(0, 1000), methods=("foc",)
    )
    inverse_cross_entropy: bool = _setting(
        True, bool, "use inverse cross-entropy", methods=("foc",)
    )
    inverse_on_unlabeled: bool | None = _setting(
        None, bool, "apply inverse cross-entropy to unlabelled triplets too", methods=_FOC
    )
    normal_on_unlabeled: bool | None = _setting(
        None, bool, "train the normal heads on mutual information too", methods=("foc",)
    )
    unsupervised_weight: float | None = _setting(
        None,
        float,
        "weight of the unsupervised term, once it has ramped up",
        limits=(0, 10**6),
        methods=_CONSISTENCY,
    )
    align: str | None = _setting(
        None,
        str,
        "class shares that the ensemble's targets are rescaled to, each epoch",
        choices=("none", "labels", "uniform"),
        methods=("temporal-ensembling",),
    )
    average: str = _setting(
        "probabilities",
        str,
        "what the ensemble averages",
        choices=("probabilities", "logits"),
        methods=("temporal-ensembling",),
    )
    precision: str | None = _setting(
        None,
        str,
        "of the backbone in training (default: bfloat16 on a GPU where that is safe, else float32)",
        choices=("float32", "bfloat16", "float16"),
    )
    tensorboard: bool = _setting(False, bool, "also log each epoch to RUN/tensorboard")
    backend: str = _setting("auto", str, "backend of the losses; `fuzzykernels doctor` lists them")
    device: str = _setting("auto", str, "cpu, cuda or cuda:N; auto takes a GPU if there is one")

    @property
    def follows_foc_paper(self) -> bool:
        """Whether the network is set up as the FOC paper has it."""
        return self.preset == "paper" and self.method in _FOC

    def __post_init__(self) -> None:
        super().__post_init__()
        for setting in sorted(fields(self), key=lambda setting: setting.name != "method"):
            value = getattr(self, setting.name)
            if value is not setting.default:
                self._check(setting, value)
        if self.selection != "random" and self.labeled is None:
            raise UserError(f"--selection {self.selection} needs --labeled, the number to select")

    def _check(self, setting: Field[Any], value: Any) -> None:
        rules, name = setting.metadata, flag(setting.name)
        if "choices" in rules and value not in rules["choices"]:
            raise UserError(f"{name} is {value!r}; choose from {', '.join(rules['choices'])}")
        if "limits" in rules and not rules["limits"][0] <= value <= rules["limits"][1]:
            low, high = rules["limits"]
            raise UserError(f"{name} is {value}, but must lie between {low} and {high:,}")
        if value != setting.default and self.method not in rules.get("methods", METHOD_NAMES):
            raise UserError(f"{name} is for {' and '.join(rules['methods'])}, not {self.method}")


def flag(name: str) -> str:
    """A setting's name on the command line."""
    return "METHOD" if name == "method" else "--" + name.replace("_", "-")


def plain(given: dict[str, Any]) -> dict[str, Any]:
    """The settings that were given a value, as they are stored."""
    # In a notebook, seeds and counts often come out of NumPy arrays.
    values = {
        name: value.item() if isinstance(value, np.generic) else value
        for name, value in given.items()
        if value is not None
    }
    for name in PATHS:
        if isinstance(values.get(name), str | Path):
            values[name] = str(Path(values[name]).expanduser().absolute())
    return values


def parse_settings(given: dict[str, Any]) -> Settings:
    """``Settings(**given)``, with a message for a name that is no setting."""
    known = [setting.name for setting in fields(Settings)]
    if unknown := sorted(given.keys() - set(known)):
        raise UserError(f"unknown settings {', '.join(unknown)}; choose from {', '.join(known)}")
    return Settings(**given)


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
