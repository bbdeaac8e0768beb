"""Train a set of runs and tabulate them; run it again to go on."""

import argparse

from fuzzykernels.errors import UserError
from fuzzykernels.studies import study
from fuzzykernels.studies.plans import SIZES, STUDY_NAMES


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s NAME --out FOLDER [options]"
    add = parser.add_argument
    add("name", metavar="NAME", nargs="?", help=", ".join(STUDY_NAMES))
    add("--out", metavar="FOLDER", required=True, help="for the runs and tables")
    add("--data", nargs="+", help="folders or names, as for train (default: the study's own)")
    add("--methods", metavar="METHOD", nargs="+", help="for compare (default: all)")
    add("--labels", metavar="FILE", help="a file of labels or votes, as for train")
    add("--labeled", metavar="N", type=_count, nargs="+", help="how many labels a run keeps")
    add(
        "--epochs",
        metavar="N",
        type=_count,
        nargs="+",
        help="of a run's main phase; for compare, of all its phases",
    )
    add("--seeds", metavar="S", type=_count, nargs="+", help="(default: the study's own, from 0)")
    add("--size", choices=SIZES, default="full", help="reduced suits a CPU (default: full)")
    add("--estimate", action="store_true", help="only say how long the study would take")
    add("--device", help="cpu, cuda or cuda:N (default: auto)")
    add("--config", metavar="FILE", help="a TOML file of settings for every run")


def _count(text: str) -> int | str:
    try:
        return text if text in STUDY_NAMES else int(text)
    except ValueError:
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number") from None


def run(arguments: argparse.Namespace) -> int:
    options = {name: value for name, value in vars(arguments).items() if name != "run"}
    for values in options.values():
        # A flag that takes several values also swallows a NAME that follows them.
        if options["name"] is None and isinstance(values, list) and values[-1] in STUDY_NAMES:
            options["name"] = values.pop()
    if options["name"] is None:
        raise UserError(f"name a study: {', '.join(STUDY_NAMES)}")
    print(study(**options), end="")
    return 0
