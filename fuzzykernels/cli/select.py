"""Pick the images that are most worth labelling first, or with --labels next."""

import argparse

from fuzzykernels.cli.flags import DATA_HELP, add_flags, given_flags
from fuzzykernels.data.options import OF_READING
from fuzzykernels.train import select

_SETTINGS = ("seed", "backbone", "augmentation", "image_size", "device", *OF_READING)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("data", metavar="DATA", help=DATA_HELP)
    parser.add_argument("--budget", metavar="N", type=int, required=True, help="how many to pick")
    parser.add_argument("--out", metavar="FILE.csv", required=True, help="the table to fill in")
    parser.add_argument("--sheet", metavar="FILE.xlsx", help="also a workbook with thumbnails")
    parser.add_argument(
        "--random", action="store_true", help="draw with equal chance, for `score` and `count`"
    )
    parser.add_argument("--within", metavar="TEXT", help="draw only paths that have this text")
    add_flags(parser, _SETTINGS, "store_true")


def run(arguments: argparse.Namespace) -> int:
    given = given_flags(arguments, _SETTINGS)
    given |= {"sheet": arguments.sheet, "random": arguments.random, "within": arguments.within}
    names = select(arguments.data, arguments.budget, arguments.out, **given)
    then = "give it to --labels" if arguments.labels is None else "add its rows to the label file"
    then = "give it to --checked" if arguments.random else then
    print(f"{arguments.out}: {len(names):,} images. Fill in `label`, then {then}")
    return 0
