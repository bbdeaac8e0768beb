"""The ``fuzzykernels`` command: argument parsing over functions that a notebook can call."""

import argparse
import io
import os
import signal
import sys
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import NoReturn

import fuzzykernels
from fuzzykernels import machine
from fuzzykernels.cli import (
    audit,
    bench,
    check,
    count,
    doctor,
    export,
    predict,
    report,
    review,
    score,
    select,
    study,
    train,
)
from fuzzykernels.errors import UserError

# Each has its summary as its docstring, add_arguments(parser), and run(arguments) -> exit status.
_COMMANDS = (
    *(train, check, audit, predict, export, report, review, select, score, count),
    *(study, bench, doctor),
)
_SECONDS_TO_BE_ENDED = 30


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


def _is_later_worker() -> bool:
    """Whether torchrun has started another process that prints to the same terminal."""
    return "TORCHELASTIC_RUN_ID" in os.environ and machine.place().local_rank > 0


def _let_first_worker_report() -> None:
    """Wait, since the first worker most likely has the same error, and one exit ends them all."""
    if _is_later_worker():
        time.sleep(_SECONDS_TO_BE_ENDED)


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        _let_first_worker_report()
        super().error(message)


def _report(message: str, stop: BaseException) -> None:
    print(f"fuzzykernels: {'. '.join([message, *getattr(stop, '__notes__', [])])}", file=sys.stderr)


def main(argv: Sequence[str] | None = None) -> int:
    """Run one command and return its exit status."""
    parser = _Parser(
        prog="fuzzykernels",
        description="Fused losses and trainers for few and fuzzy labels.",
        allow_abbrev=False,
    )
    parser.add_argument("--version", action="version", version=fuzzykernels.__version__)
    commands = parser.add_subparsers(title="commands", required=True, metavar="COMMAND")
    for command in _COMMANDS:
        name, summary = command.__name__.rpartition(".")[2], command.__doc__
        # An abbreviation that works today would break with the next flag that shares its prefix.
        own = commands.add_parser(name, help=summary, description=summary, allow_abbrev=False)
        command.add_arguments(own)
        own.set_defaults(run=command.run)
    arguments = parser.parse_args(argv)
    if isinstance(sys.stdout, io.TextIOWrapper):  # A file's name need not be valid in its encoding.
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        with _catching_termination():
            return arguments.run(arguments)
    except (UserError, OSError) as error:
        _let_first_worker_report()
        _report(f"error: {error}", error)
        return 1
    except KeyboardInterrupt as stop:
        if not _is_later_worker():
            _report("interrupted", stop)
        return 128 + (signal.SIGTERM if isinstance(stop, _Terminated) else signal.SIGINT)
