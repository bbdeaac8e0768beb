"""Every setting of a run, with its default and help. The command's flags are made from these."""

from dataclasses import Field, dataclass, field, fields
from typing import Any

import numpy as np

from fuzzykernels.data.augment import AUGMENTATIONS
from fuzzykernels.errors import UserError

METHOD_NAMES = ("foc", "foc-light", "temporal-ensembling", "supervised")
_FOC = ("foc", "foc-light")


def _setting(default: Any, kind: type, help: str, **rules: Any) -> Any:
    """``rules``: the allowed ``choices`` or ``limits``, and the ``methods`` that read it."""
    return field(default=default, metadata={"kind": kind, "help": help, **rules})


@dataclass(frozen=True)
class Settings:
    """A default of ``None`` depends on the method or the data, and is filled in as a run starts."""

    method: str = field(metadata={"kind": str, "help": "what to train", "choices": METHOD_NAMES})
    labeled: int | None = _setting(
        None, int, "keep this many labels, balanced over classes (default: all)", limits=(1, 10**9)
    )
    epochs: int | None = _setting(
        None,
        int,
        "length of the main phase; the others scale with it (default: by method)",
        limits=(1, 100_000),
    )
    seed: int = _setting(0, int, "seed of every random choice", limits=(0, 2**32 - 1))
    backbone: str | None = _setting(
        None, str, "small-cnn, study-cnn or a pretrained timm model (default: by kind of data)"
    )
    finetune: bool = _setting(False, bool, "train a pretrained backbone too, in the main phase")
    augmentation: str | None = _setting(
        None,
        str,
        "the changes that leave an image's class alone (default: by kind of data)",
        choices=tuple(AUGMENTATIONS),
    )
    image_size: int | None = _setting(
        None, int, "side in pixels that image files are scaled to (default: 64)", limits=(8, 1024)
    )
    clusters: int | None = _setting(
        None,
        int,
        "outputs of each overclustering head (default: 6 a class)",
        limits=(2, 4096),
        methods=_FOC,
    )
    inverse_on_unlabeled: bool = _setting(
        False, bool, "apply inverse cross-entropy to unlabelled triplets too", methods=_FOC
    )
    normal_on_unlabeled: bool = _setting(
        False, bool, "train the normal heads on mutual information too", methods=("foc",)
    )
    average: str = _setting(
        "probabilities",
        str,
        "what the ensemble averages",
        choices=("probabilities", "logits"),
        methods=("temporal-ensembling",),
    )
    backend: str = _setting("auto", str, "backend of the losses; `fuzzykernels doctor` lists them")
    device: str = _setting("auto", str, "cpu, cuda or cuda:N; auto takes a GPU if there is one")

    def __post_init__(self) -> None:
        for setting in fields(self):
            value = getattr(self, setting.name)
            if value is not setting.default:
                self._check(setting, value)

    def _check(self, setting: Field[Any], value: Any) -> None:
        rules, name = setting.metadata, flag(setting.name)
        if type(value) is not rules["kind"]:
            raise UserError(f"{name} is {value!r}, but must be of type {rules['kind'].__name__}")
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


def parse_settings(given: dict[str, Any]) -> Settings:
    """``Settings(**given)``, with a message for a name that is no setting."""
    known = [setting.name for setting in fields(Settings)]
    if unknown := sorted(given.keys() - set(known)):
        raise UserError(f"unknown settings {', '.join(unknown)}; choose from {', '.join(known)}")
    # In a notebook, seeds and counts often come out of NumPy arrays.
    plain = {name: value.item() for name, value in given.items() if isinstance(value, np.generic)}
    return Settings(**given | plain)
