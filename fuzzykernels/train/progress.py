"""Progress on standard error: bars in a terminal, plain lines anywhere else. Also TensorBoard."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TypeVar

import rich.console
import rich.progress

_Item = TypeVar("_Item")


class Progress:
    """The console that training prints to."""

    def __init__(self, quiet: bool = False) -> None:
        self._console = rich.console.Console(
            stderr=True, markup=False, emoji=False, highlight=False, soft_wrap=True, quiet=quiet
        )
        self._board: Any = None

    def note(self, message: str) -> None:
        """A line that stays."""
        self._console.print(message)

    def track(
        self,
        items: Iterable[_Item],
        description: str,
        total: int,
        size: Callable[[_Item], int] = lambda item: 1,
    ) -> Iterator[_Item]:
        """``items``, whose sizes add up to ``total``, under a bar that goes when they are done."""
        if self._console.quiet or not (self._console.is_terminal or self._console.is_jupyter):
            yield from items
            return
        with rich.progress.Progress(console=self._console, transient=True) as bar:
            task = bar.add_task(description, total=total)
            for item in items:
                yield item
                bar.advance(task, size(item))

    @contextmanager
    def recording(self, folder: Path | None, history: list[dict[str, Any]]) -> Iterator[None]:
        """A context in which ``record`` logs to ``folder``, which starts again from ``history``."""
        if folder is None:
            yield
            return
        from torch.utils.tensorboard import SummaryWriter  # It takes seconds to import.

        with SummaryWriter(str(folder), purge_step=0) as board:
            self._board = board
            for row in history:
                self.record(row)
            yield

    def record(self, row: dict[str, Any]) -> None:
        """Log the numbers of a history row, if there is a board."""
        for name, value in row.items():
            if self._board is not None and name not in ("epoch", "phase"):
                self._board.add_scalar(name, value, row["epoch"])
