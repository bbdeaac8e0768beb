"""Score a run on its collection, from a random sample that a person has checked."""

import argparse
import json
from typing import Any

from fuzzykernels.cli.flags import add_flags, given_flags
from fuzzykernels.data.options import OF_READING_LABELS
from fuzzykernels.survey import score
from fuzzykernels.tables import text_table

_OVERALL = {
    "accuracy": "accuracy",
    "macro_f1": "macro-F1 over the run's classes",
    "unknown": "images of classes that it lacks",
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("folder", metavar="RUN", help="what `fuzzykernels train` wrote")
    parser.add_argument(
        "--checked", metavar="FILE", required=True, help="what `select --random` wrote, filled in"
    )
    parser.add_argument("--json", action="store_true", help="print the scores as one JSON object")
    add_flags(parser.add_argument_group("reading that file"), OF_READING_LABELS, "store_true")


def run(arguments: argparse.Namespace) -> int:
    found = score(arguments.folder, arguments.checked, **given_flags(arguments, OF_READING_LABELS))
    if arguments.json:
        print(json.dumps(found, indent=1))
        return 0
    print(
        "In percent, with 95% intervals, from {checks:,} checks of {images:,} images".format(
            **found
        )
    )
    for key, name in _OVERALL.items():
        print(f"  {name:<34}{_figure(found, key)}")
    # A name from a file may hold codes that a terminal would obey.
    rows = (
        [repr(name), f"{each['checks']:,}", _figure(each, "precision"), _figure(each, "recall")]
        for name, each in found["classes"].items()
    )
    print(
        "", text_table(["class", "checks", "precision", "recall"], rows, style="columns"), sep="\n"
    )
    if new := found["new_classes"]:
        print(
            "\nChecks of classes that the run lacks:",
            ", ".join(map("{!r} {:,}".format, new, new.values())),
        )
    return 0


def _figure(within: dict[str, Any], key: str) -> str:
    if within[key] is None:
        return "none"
    return "{:.1f} ({:.1f} to {:.1f})".format(within[key], *within["intervals"][key])
