"""Progress on standard error: bars in a terminal, plain lines anywhere else."""

import math
from collections.abc import Iterator, Sequence
from typing import Any, TypeVar

import rich.console
import rich.progress

from fuzzykernels.train.network import Architecture

_Item = TypeVar("_Item")


class Progress:
    """The one place that training prints from."""

    def __init__(self) -> None:
        self._console = rich.console.Console(
            stderr=True, markup=False, emoji=False, highlight=False, soft_wrap=True
        )

    def note(self, message: str) -> None:
        """A line that stays."""
        self._console.print(message)

    def track(self, items: Sequence[_Item], description: str) -> Iterator[_Item]:
        """``items``, under a bar that goes away when they are done."""
        if not (self._console.is_terminal or self._console.is_jupyter):
            return iter(items)
        return iter(rich.progress.track(items, description, console=self._console, transient=True))


def describe_epoch(row: dict[str, Any], epochs: int, architecture: Architecture) -> str:
    """A history row as one line, with mutual information beside its ceiling ln k."""
    parts = [f"{row['phase']} {row['epoch']}/{epochs}", f"loss {row['loss']:.3f}"]
    for kind, outputs in (("class", len(architecture.classes)), ("cluster", architecture.clusters)):
        if (information := row.get(f"{kind}_information")) is not None:
            parts.append(f"{kind} MI {information:.2f}/{math.log(outputs):.2f}")
    if architecture.clusters:
        parts.append(f"clusters {row['val_clusters_used']:.0f}/{architecture.clusters}")
    return "  ".join([*parts, f"val F1 {row['val_macro_f1']:.1f}", f"{row['seconds']:.1f} s"])
