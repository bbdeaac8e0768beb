"""The ``fuzzykernels`` command: argument parsing over functions that a notebook can call."""

import argparse
import signal
import sys
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import fuzzykernels
from fuzzykernels.cli import bench, check, doctor, predict, report, review, select, study, train
from fuzzykernels.errors import UserError

# Each module has add_parser(commands), which sets `run`: arguments -> exit status.
_COMMANDS = (train, check, predict, report, review, select, study, bench, doctor)


class _Terminated(KeyboardInterrupt):
    """SIGTERM, which a scheduler sends and which unwinds as Ctrl-C does."""


@contextmanager
def _catching_termination() -> Iterator[None]:
    def stop(number: int, frame: object) -> None:
        raise _Terminated

    if threading.current_thread() is not threading.main_thread():  # No other may set a handler.
        yield
        return
    before = signal.signal(signal.SIGTERM, stop)
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, before)


def _report(message: str, stop: BaseException) -> None:
    print(f"fuzzykernels: {'. '.join([message, *getattr(stop, '__notes__', [])])}", file=sys.stderr)


def main(argv: Sequence[str] | None = None) -> int:
    """Run one command and return its exit status."""
    parser = argparse.ArgumentParser(
        prog="fuzzykernels",
        description="Fused losses and trainers for few and fuzzy labels.",
        allow_abbrev=False,
    )
    parser.add_argument("--version", action="version", version=fuzzykernels.__version__)
    commands = parser.add_subparsers(title="commands", required=True, metavar="COMMAND")
    for command in _COMMANDS:
        command.add_parser(commands)
    arguments = parser.parse_args(argv)
    try:
        with _catching_termination():
            return arguments.run(arguments)
    except (UserError, OSError) as error:
        _report(f"error: {error}", error)
        return 1
    except KeyboardInterrupt as stop:
        _report("interrupted", stop)
        return 128 + (signal.SIGTERM if isinstance(stop, _Terminated) else signal.SIGINT)
