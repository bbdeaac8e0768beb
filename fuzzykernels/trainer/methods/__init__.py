"""The methods by name, one file each, and the settings that they declare."""

from importlib import import_module
from typing import Any

from fuzzykernels.errors import UserError
from fuzzykernels.options import check_names, check_value, flag, flags_of, options_of
from fuzzykernels.trainer.methods.base import METHODS
from fuzzykernels.trainer.settings import Request, as_stored

_FILES = (
    "foc",
    "temporal_ensembling",
    "supervised",
    "label_propagation",
    "pi",
    "mean_teacher",
    "pseudo_label",
    "fixmatch",
    "iic",
    "scan",
)
for _file in _FILES:
    import_module(f"{__name__}.{_file}")

OPTIONS = {n: o for each in METHODS.values() for n, o in options_of(each.settings_type).items()}
FLAGS = [*dict.fromkeys(name for each in METHODS.values() for name in flags_of(each.settings_type))]


def readers(name: str) -> list[str]:
    """The methods that have a setting."""
    return [method for method, recipe in METHODS.items() if recipe.reads(name)]


def parse_request(given: dict[str, Any]) -> Request:
    """Check the keywords of ``train``. Another method's setting may only have its default."""
    values = as_stored(given)
    check_names(values, OPTIONS)
    if (method := values.get("method")) not in tuple(METHODS):
        raise UserError(f"METHOD is {method!r}; choose from {', '.join(METHODS)}")
    recipe = METHODS[values["method"]]
    for name in [name for name in values if not recipe.reads(name)]:
        check_value(OPTIONS[name], value := values.pop(name))
        if value != OPTIONS[name].default:
            raise UserError(f"{flag(name)} is for {' and '.join(readers(name))}, not {method}")
    return Request.of(recipe, values)
