"""The ``fuzzykernels`` command: argument parsing over functions that a notebook can call."""

import argparse
import sys
from collections.abc import Sequence

import fuzzykernels
from fuzzykernels.cli import bench, check, doctor, train
from fuzzykernels.errors import UserError

# Each module has add_parser(commands), which sets `run`: arguments -> exit status.
_COMMANDS = (train, check, bench, doctor)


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
        return arguments.run(arguments)
    except (UserError, OSError) as error:
        print(f"fuzzykernels: error: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        print("fuzzykernels: interrupted", file=sys.stderr)
        return 130
