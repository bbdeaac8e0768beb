"""Turn the decisions that a report exported into a label file."""

import argparse
from typing import Any

from fuzzykernels.cli.flags import add_run
from fuzzykernels.report import review
from fuzzykernels.tables import counted


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_run(parser)
    parser.add_argument("decisions", metavar="DECISIONS", help="the exported JSON file")
    parser.add_argument("--out", metavar="FILE.csv", required=True, help="the label file to write")
    parser.add_argument("--ecotaxa", metavar="FILE.tsv", help="also write a table for EcoTaxa")
    parser.add_argument("--leftover", metavar="CLASS", help="also score consistency without it")


def run(arguments: argparse.Namespace) -> int:
    options = {name: getattr(arguments, name) for name in ("ecotaxa", "leftover", "data", "labels")}
    result = review(arguments.folder, arguments.decisions, arguments.out, **options)
    print(f"Consistency: {_scores(result['consistency'])}")
    if arguments.leftover is not None:
        print(f"Without {arguments.leftover}: {_scores(result['consistency_without_leftover'])}")
    for each in result["consistency"]["clusters"] if result["consistency"] else []:
        share = each["consistent"] / each["shown"]
        name = repr(each["name"]) if each["name"] else ""
        print(f"  cluster {each['cluster']:4d} {share:7.1%} of {each['shown']:3d}  {name}".rstrip())
    if result["without_class"]:
        clusters = ", ".join(map(str, result["without_class"]))
        print(f"Reviewed but given no class, so they label nothing: clusters {clusters}")
    if result["undecided"]:
        print(f"The review is unfinished: no decision on {counted(result['undecided'], 'cluster')}")
    print(f"New classes: {', '.join(map(repr, result['new_classes'])) or 'none'}")
    print(f"Sure labels changed: {result['sure_changed']:,}")
    if unseen := result["sure_unseen"]:
        print(
            f"Not shown in the new classes' clusters, and so kept: {counted(unseen, 'sure label')}"
        )
    counts = "labels from clusters: {cluster:,}; from people: {votes:,}; none: {none:,}"
    counts += "; from a model: {model:,}" * ("model" in result["labels"])
    print(f"{arguments.out}: {counts.format(**result['labels'])}")
    return 0


def _scores(scores: dict[str, Any] | None) -> str:
    if scores is None:
        return "no image was shown"
    line = "{overall:.1f}% of the {shown:,} images shown; {mean:.1f} ± {deviation:.1f}% a cluster"
    return line.format(**scores)
