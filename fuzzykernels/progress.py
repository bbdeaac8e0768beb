"""Progress on standard error: bars in a terminal, plain lines anywhere else. Also TensorBoard."""

import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TypeVar

import rich.console
import rich.progress

_Item = TypeVar("_Item")
_SECONDS_BETWEEN_LINES = 15


def time_left(seconds: float) -> str:
    """An estimate in words."""
    if seconds < 90:
        return f"about {seconds:.0f} s left"
    return (
        f"about {seconds / 60:.0f} min left"
        if seconds < 5400
        else f"about {seconds / 3600:.1f} h left"
    )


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
            started = said = time.monotonic()
            done = 0
            for item in items:
                yield item
                done, now = done + size(item), time.monotonic()
                if now - said >= _SECONDS_BETWEEN_LINES and done < total:
                    left, said = (now - started) * (total - done) / done, now
                    self.note(f"{description}: {done:,} of {total:,}, {time_left(left)}")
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
