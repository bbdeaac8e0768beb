"""The pieces of every study's Markdown."""

import re
import statistics
from collections.abc import Iterable
from typing import Any

from fuzzykernels.options import flag
from fuzzykernels.trainer.settings import PER_MACHINE, as_stored

_MARKUP = re.compile(r"[\\`*_\[\]<>|&$~#@:]")


def text(value: str) -> str:
    """A user's text, so that it shows as it is and stays on its line."""
    printable = "".join(each if each.isprintable() else " " for each in value)
    return _MARKUP.sub(r"\\\g<0>", printable)


def mean_and_spread(values: Iterable[float | None]) -> tuple[float | None, float | None]:
    """The mean and the sample standard deviation, where there are enough values for them."""
    known = [value for value in values if value is not None]
    mean = statistics.fmean(known) if known else None
    return mean, statistics.stdev(known) if len(known) > 1 else None


def figure(mean: float | None, spread: float | None = None, digits: int = 1) -> str:
    """``mean ± spread``, or as much of it as there is."""
    return " ± ".join(f"{value:.{digits}f}" for value in (mean, spread) if value is not None)


def summary(values: Iterable[float | None], digits: int = 1) -> str:
    """``mean ± spread`` of the values."""
    return figure(*mean_and_spread(values), digits)


def changed_settings(settings: dict[str, Any]) -> list[str]:
    """A sentence on the settings that the user gave every run, if there are any."""
    given = as_stored(settings)
    changes = [f"{flag(name)} {given[name]}" for name in given if name not in PER_MACHINE]
    return [f"**Changed settings:** {text(', '.join(changes))}."] if changes else []
