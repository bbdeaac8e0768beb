"""``fuzzykernels study``."""

import argparse
from typing import Any

from fuzzykernels.evaluate import study
from fuzzykernels.evaluate.foc_studies import STUDIES


def add_parser(commands: Any) -> None:
    """Add the command to argparse's subparsers."""
    summary = "train a set of runs and tabulate them; run it again to go on"
    parser = commands.add_parser("study", help=summary, description=summary, allow_abbrev=False)
    parser.add_argument("name", metavar="NAME", help=", ".join(STUDIES))
    parser.add_argument("--out", metavar="FOLDER", required=True, help="for the runs and tables")
    parser.add_argument("--data", help="for foc-ablation: as for train (default: syn-ce-fuzzy)")
    parser.add_argument(
        "--seeds", metavar="S", type=int, nargs="+", default=[0, 1, 2], help="(default: 0 1 2)"
    )
    parser.add_argument("--epochs", metavar="N", type=int, help="of every run's main phase")
    parser.add_argument("--device", help="cpu, cuda or cuda:N (default: auto)")
    parser.add_argument("--config", metavar="FILE", help="a TOML file of settings for every run")
    parser.set_defaults(run=_run)


def _run(arguments: argparse.Namespace) -> int:
    options = {name: value for name, value in vars(arguments).items() if name != "run"}
    print(study(**options), end="")
    return 0
