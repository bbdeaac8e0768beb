"""The pieces of every study's Markdown."""

import re
import statistics
from collections.abc import Iterable, Sequence
from typing import Any

from fuzzykernels.studies.runs import INCIDENTAL
from fuzzykernels.train.config.settings import flag

_MARKUP = re.compile(r"[\\`*_\[\]<>|&$~#@:]")


def text(value: str) -> str:
    """A user's text, so that it shows as it is and stays on its line."""
    printable = "".join(each if each.isprintable() else " " for each in value)
    return _MARKUP.sub(r"\\\g<0>", printable)


def table(header: Sequence[str], rows: Iterable[Sequence[str]], left: int = 1) -> str:
    """The first ``left`` columns are text and the others numbers. An empty one is left out."""
    body = list(rows)
    filled = [column for column in range(len(header)) if any(row[column] for row in body)]
    rule = ["---"] * left + ["--:"] * (len(header) - left)
    lines = ([line[column] for column in filled] for line in (header, rule, *body))
    return "".join(f"| {' | '.join(line)} |\n" for line in lines)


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
    changes = [f"{flag(name)} {settings[name]}" for name in settings if name not in INCIDENTAL]
    return [f"**Changed settings:** {text(', '.join(changes))}."] if changes else []
