"""Count each class in each sample, corrected by a person's checks."""

import argparse
from pathlib import Path

from fuzzykernels.cli.flags import add_flags, given_flags
from fuzzykernels.data.options import OF_READING_LABELS
from fuzzykernels.survey import count

_SETTINGS = ("device", "skip_unreadable", *OF_READING_LABELS)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("folder", metavar="RUN", help="what `fuzzykernels train` wrote")
    parser.add_argument("images", metavar="IMAGES", nargs="?", help="a folder (default: the run's)")
    parser.add_argument(
        "--groups",
        metavar="COLUMN|REGEX",
        required=True,
        help="what tells the samples apart: a column of a label file, or a pattern in an image's "
        "path, as '^[^/]+' for its first folder",
    )
    parser.add_argument("--checked", metavar="FILE", help="what `select --random` wrote, filled in")
    parser.add_argument("--out", metavar="FILE.csv", required=True, help="the table to write")
    parser.add_argument(
        "--labels", metavar="FILE", help="the table with that column (default: the run's)"
    )
    add_flags(parser.add_argument_group("reading IMAGES and the checks"), _SETTINGS, "store_true")


def run(arguments: argparse.Namespace) -> int:
    given = given_flags(arguments, (*_SETTINGS, "images", "groups", "checked", "labels", "out"))
    found = count(arguments.folder, **given)
    samples, picture = len(set(found["counts"]["group"])), Path(arguments.out).with_suffix(".png")
    print(f"{arguments.out} and {picture}: {samples:,} samples")
    if not found["checks"]:
        print(
            "These count each image's top class, and hide any class that the run lacks. For counts "
            "that can be quoted, check what `select --random` draws, and add --checked"
        )
    elif found["check_next"]:
        print(
            "More checks would narrow the intervals most in",
            ", ".join(map(repr, found["check_next"])),
        )
    return 0
