"""Flags made from the fields that ``fuzzykernels.options.option`` declares."""

import argparse
from collections.abc import Iterable
from dataclasses import MISSING
from typing import Any

from fuzzykernels.options import flag, given_values
from fuzzykernels.trainer.methods import METHODS, OPTIONS, readers

DATA_HELP = "a folder, or the name of a data set, as for train"


def add_flags(parser: Any, names: Iterable[str], switch: Any) -> None:
    """One flag a setting, in a parser or its group. ``switch`` is the action of a boolean one."""
    for name in names:
        rules, default = OPTIONS[name].metadata, OPTIONS[name].default
        text, how = rules["help"], {"action": switch}
        if rules["kind"] is not bool:
            metavar = rules.get("metavar", "NAME" if rules["kind"] is str else "N")
            how = {"type": str if metavar == "FRACTION" else rules["kind"], "metavar": metavar}
        if "choices" in rules:
            text = f"{', '.join(rules['choices'])}: {text}"
        if default not in (None, MISSING):
            text += f" (default: {default})"
        if len(methods := readers(name)) < len(METHODS):
            text += f"; for {' and '.join(methods)}"
        parser.add_argument(flag(name), help=text, **how)


def given_flags(arguments: argparse.Namespace, names: Iterable[str]) -> dict[str, Any]:
    """The values of those flags, less the ones that were left to their defaults."""
    return given_values({name: getattr(arguments, name) for name in names})


def add_run(parser: argparse.ArgumentParser) -> None:
    """RUN, for a command that reads the run's data again."""
    parser.add_argument("folder", metavar="RUN", help="what `fuzzykernels train` wrote")
    parser.add_argument("--data", metavar="DATA", help="the run's images, if they have moved")
    parser.add_argument(
        "--labels", metavar="FILE", help="an older run's label file, if it has moved"
    )
