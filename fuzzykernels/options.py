"""Dataclass fields that are also a command's flags, and the one check of their values."""

from collections.abc import Collection
from dataclasses import MISSING, Field, field, fields
from fractions import Fraction
from typing import Any

import numpy as np

from fuzzykernels.errors import UserError


def option(kind: type, help: str, default: Any = MISSING, **rules: Any) -> Any:
    """A setting. ``rules`` are its ``choices`` or ``limits``, ``metavar`` and ``has_flag``."""
    return field(default=default, metadata={"kind": kind, "help": help, **rules})


def options_of(dataclass: Any) -> dict[str, Field[Any]]:
    """The fields of a dataclass that ``option`` made, by name."""
    return {each.name: each for each in fields(dataclass) if each.metadata}


def flags_of(dataclass: Any) -> list[str]:
    """The names of those that a user may give. A run also stores the others."""
    found = options_of(dataclass)
    return [name for name, each in found.items() if each.metadata.get("has_flag", True)]


def flag(name: str) -> str:
    """A setting's name on the command line."""
    return "METHOD" if name == "method" else "--" + name.replace("_", "-")


def check_names(given: dict[str, Any], known: Collection[str]) -> None:
    """Refuse a setting whose name is not ``known``."""
    if unknown := sorted(given.keys() - set(known)):
        raise UserError(f"unknown settings {', '.join(unknown)}; choose from {', '.join(known)}")


def given_values(given: dict[str, Any]) -> dict[str, Any]:
    """The settings that were given a value."""
    values = {name: python_value(value) for name, value in given.items() if value is not None}
    if isinstance(share := values.get("certain"), str | Fraction):
        try:
            above, slash, below = str(share).partition("/")
            values["certain"] = float(above) / float(below if slash else 1)
        except (ValueError, ZeroDivisionError):
            raise UserError(f"--certain is {share!r}; give a share, as 0.9 or 2/3") from None
    return values


def python_value(value: Any) -> Any:
    """A NumPy scalar as Python's own: in a notebook, seeds and counts often come out of arrays."""
    return value.item() if isinstance(value, np.generic) else value


def check_value(declared: Field[Any], value: Any) -> None:
    """Refuse a value that the field's type, choices or limits rule out."""
    rules, kind, name = declared.metadata, declared.metadata["kind"], flag(declared.name)
    if value is declared.default:
        return
    if type(value) not in ((int, float) if kind is float else (kind,)):
        raise UserError(f"{name} is {value!r}, but must be of type {kind.__name__}")
    if "choices" in rules and value not in rules["choices"]:
        raise UserError(f"{name} is {value!r}; choose from {', '.join(rules['choices'])}")
    if "limits" in rules and not rules["limits"][0] <= value <= rules["limits"][1]:
        low, high = rules["limits"]
        raise UserError(f"{name} is {value}, but must lie between {low} and {high:,}")
