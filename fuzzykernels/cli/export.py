"""``fuzzykernels export``."""

import argparse
from typing import Any

from fuzzykernels.train import export


def add_parser(commands: Any) -> None:
    """Add the command to argparse's subparsers."""
    summary = "write a finished run's classifier as an ONNX file"
    parser = commands.add_parser("export", help=summary, description=summary, allow_abbrev=False)
    parser.add_argument("folder", metavar="RUN", help="what `fuzzykernels train` wrote")
    parser.add_argument("--out", metavar="FILE.onnx", required=True, help="the file to write")
    parser.set_defaults(run=_run)


def _run(arguments: argparse.Namespace) -> int:
    gap = export(arguments.folder, arguments.out)
    print(f"{arguments.out}: checked in onnxruntime, whose probabilities are within {gap:.1g}")
    return 0
