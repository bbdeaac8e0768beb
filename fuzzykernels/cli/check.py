"""Count the images and labels that training would read, and list every problem."""

import argparse
import json
from typing import Any

from fuzzykernels.cli.flags import DATA_HELP, add_flags, given_flags
from fuzzykernels.data import check
from fuzzykernels.data.options import DataOptions
from fuzzykernels.data.problems import Problem
from fuzzykernels.errors import UserError
from fuzzykernels.options import flags_of
from fuzzykernels.tables import text_table

_PLACES_IN_ERROR, _PLACES_IN_NOTE = 30, 5


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("data", metavar="DATA", help=DATA_HELP)
    add_flags(parser, flags_of(DataOptions), "store_true")
    parser.add_argument("--json", action="store_true", help="print the report as one JSON object")


def run(arguments: argparse.Namespace) -> int:
    report = check(arguments.data, **given_flags(arguments, flags_of(DataOptions)))
    print(json.dumps(report, indent=1) if arguments.json else "\n".join(_lines(report)), flush=True)
    if errors := [Problem(**problem) for problem in report["problems"] if problem["stops"]]:
        raise UserError("\n".join(error.text(3) for error in errors))
    return 0


def _lines(report: dict[str, Any]) -> list[str]:
    counts = "{images:,} images: {certain:,} certain, {fuzzy:,} fuzzy, {unlabeled:,} unlabeled"
    groups = f", in {report['groups']:,} groups" if report["groups"] else ""
    lines = [counts.format(**report) + groups, ""]
    if report["classes"]:
        lines += [_table(report), ""]
    for problem in report["problems"]:
        limit = _PLACES_IN_ERROR if problem["stops"] else _PLACES_IN_NOTE
        lines.append(f"{'Error' if problem['stops'] else 'Note'}: {Problem(**problem).text(limit)}")
    if not report["ready"]:
        return [*lines, "Not ready to train."]
    if report["scored"] == "cross-validation":
        return [
            *lines,
            "Ready to train on every label. Cross-validation will score those that it can.",
        ]
    if report["scored"]:
        return [*lines, f"Ready to train. The {report['scored']} split will be scored."]
    return [*lines, "Ready to cluster, with no labels."]


def _table(report: dict[str, Any]) -> str:
    totals = {"certain": report["certain"], "fuzzy": report["fuzzy"], **report["splits"]}
    rows = [(name, [row[column] for column in totals]) for name, row in report["per_class"].items()]
    rest = [total - sum(row[at] for _, row in rows) for at, total in enumerate(totals.values())]
    if any(rest):
        rows.append(("(tied or unknown)", rest))
    rows.append(("(all)", list(totals.values())))
    cells = ([name, *(f"{count:,}" for count in row)] for name, row in rows)
    return text_table(["class", *totals], cells, style="columns")
