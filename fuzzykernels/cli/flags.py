"""Flags made from the fields of ``DataOptions`` and ``Settings``."""

import argparse
from collections.abc import Iterable
from dataclasses import Field
from typing import Any

from fuzzykernels.train.config.settings import flag


def add_flags(parser: argparse.ArgumentParser, settings: Iterable[Field[Any]], switch: Any) -> None:
    """One flag a field. ``switch`` is argparse's action for those that are on or off."""
    for setting in settings:
        rules, text = setting.metadata, setting.metadata["help"]
        how: dict[str, Any] = {"action": switch}
        if rules["kind"] is not bool:
            metavar = rules.get("metavar", "NAME" if rules["kind"] is str else "N")
            how = {"type": rules["kind"], "metavar": metavar}
        if "choices" in rules:
            text = f"{', '.join(rules['choices'])}: {text}"
        if setting.default is not None:
            text += f" (default: {setting.default})"
        if "methods" in rules:
            text += f"; for {' and '.join(rules['methods'])}"
        parser.add_argument(flag(setting.name), help=text, **how)


def given_flags(arguments: argparse.Namespace, settings: Iterable[Field[Any]]) -> dict[str, Any]:
    """The values of those flags, less the ones that were left to their defaults."""
    values = {setting.name: getattr(arguments, setting.name) for setting in settings}
    return {name: value for name, value in values.items() if value is not None}


def add_run(parser: argparse.ArgumentParser) -> None:
    """RUN, for a command that reads the run's data again."""
    parser.add_argument("folder", metavar="RUN", help="what `fuzzykernels train` wrote")
    parser.add_argument("--data", metavar="DATA", help="the run's images, if they have moved")
    parser.add_argument("--labels", metavar="FILE", help="the run's label file, if it has moved")
