"""``fuzzykernels report``."""

import argparse
from typing import Any

from fuzzykernels.cli.flags import add_run
from fuzzykernels.report import report


def add_parser(commands: Any) -> None:
    """Add the command to argparse's subparsers."""
    summary = "write a finished run's report.html, which opens offline"
    parser = commands.add_parser("report", help=summary, description=summary, allow_abbrev=False)
    add_run(parser)
    parser.set_defaults(run=_run)


def _run(arguments: argparse.Namespace) -> int:
    print(report(arguments.folder, data=arguments.data, labels=arguments.labels))
    return 0
