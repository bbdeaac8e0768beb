"""Find each image's consensus label, and the labels and annotators to doubt."""

import argparse

from fuzzykernels.audit import SETTINGS, audit
from fuzzykernels.cli.flags import DATA_HELP, add_flags, given_flags

_LISTED = 5


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("data", metavar="DATA", help=DATA_HELP)
    parser.add_argument("--out", metavar="FOLDER", required=True, help="the folder to write")
    add_flags(parser, SETTINGS, "store_true")


def run(arguments: argparse.Namespace) -> int:
    found = audit(arguments.data, arguments.out, **given_flags(arguments, SETTINGS))
    from fuzzykernels.votes.habits import carelessness  # It needs the train extra.

    # A name from a file may hold codes that a terminal would obey.
    quoted = [each | {"annotator": repr(each["annotator"])} for each in found["annotators"]]
    print(*carelessness(quoted), sep="\n")
    line = "Of {voted:,} labelled images, about {expected_wrong:,.0f} have a wrong top vote"
    print(f"{line}; the consensus changes {{changed:,}}".format(**found))
    line = "The image model ({backbone}) predicts {agreement:.0%} of the top votes"
    print(f"{line}; the commonest class has {{commonest:.0%}}".format(**found["image_model"]))
    if found["confusions"]:
        print("The classes most often taken for each other:")
    for each in found["confusions"][:_LISTED]:
        print("  {class!r} and {other_class!r}: {share:.1%} of {votes:,} votes".format(**each))
    print(
        f"{arguments.out}: labels.csv, annotators.csv, confusions.csv, audit.json and report.html"
    )
    return 0
