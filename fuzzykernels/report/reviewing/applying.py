"""The files and figures that ``review`` makes of a run and its decisions."""

import statistics
from collections import Counter
from pathlib import Path
from typing import Any

from fuzzykernels.data.labels.ecotaxa_import import write_import
from fuzzykernels.data.labels.own_file import write_label_file
from fuzzykernels.data.labels.text import one_spelling
from fuzzykernels.data.record import MODEL, SOURCES
from fuzzykernels.errors import UserError
from fuzzykernels.files import check_replaceable, outputs_of
from fuzzykernels.report.finished import FinishedRun
from fuzzykernels.report.reviewing.decisions import Decision, reviewed_labels


def check_outputs(out: Path, table: Path | None) -> None:
    """``out`` is written last, so a table of its own may be left from a call that failed."""
    if out.exists():
        raise UserError(f"{out} exists, and `review` replaces no label file; choose another --out")
    check_replaceable(table, "review", "--ecotaxa")
    if table is not None and table.resolve() == out.resolve():
        raise UserError(f"--out and --ecotaxa are both {out}; give each its own file")


def apply_review(
    run: FinishedRun,
    decisions: dict[int, Decision],
    out: Path,
    table: Path | None,
    leftover: str | None,
) -> dict[str, Any]:
    """The work of ``fuzzykernels.report.review``. Nothing is written until the input has passed."""
    labels = list(reviewed_labels(run, decisions))
    facts = [each.facts for each in labels]
    sources = Counter(each.source for each in facts)
    given = {each.label for each in decisions.values()} - {""}
    decided = {number for number, each in decisions.items() if each.label or each.rejected}
    assert run.cluster is not None
    result: dict[str, Any] = {
        "labels": {
            source: sources[source] for source in SOURCES if source != MODEL or sources[source]
        },
        "sure_changed": sum(each.replaces_sure for each in labels),
        "sure_unseen": sum(each.is_unseen_in_split for each in labels),
        "new_classes": sorted(given - set(run.data.classes)),
        "undecided": len(set(run.cluster.tolist()) - decided),
        "without_class": [n for n, each in decisions.items() if not (each.label or each.rejected)],
        "consistency": consistency(decisions),
    }
    if leftover is not None:
        rest = _without(one_spelling(leftover).strip(), run, decisions)
        result["consistency_without_leftover"] = consistency(rest)
    names = [decisions.get(number, Decision()).name for number in run.cluster.tolist()]
    with outputs_of("review"):
        if table is not None:
            write_import(table, run.data.names, facts)
        write_label_file(
            out, run.data, facts, {"cluster": run.cluster.tolist(), "cluster_name": names}
        )
    return result


def _without(
    leftover: str, run: FinishedRun, decisions: dict[int, Decision]
) -> dict[int, Decision]:
    classes = sorted({*run.data.classes, *(each.label for each in decisions.values())} - {""})
    if leftover not in classes:
        raise UserError(f"--leftover is {leftover!r}; choose from {', '.join(classes)}")
    return {
        number: each
        for number, each in decisions.items()
        if (each.label or run.mapped_class(number)) != leftover
    }


def consistency(decisions: dict[int, Decision]) -> dict[str, Any] | None:
    """Schmarje et al.'s: the percent of shown images that are neither struck nor rejected."""
    clusters: list[dict[str, Any]] = [
        {
            "cluster": number,
            "name": each.name or each.label,
            "shown": len(each.shown),
            "consistent": 0 if each.rejected else len(each.shown - each.struck),
        }
        for number, each in decisions.items()
        if each.shown
    ]
    if not clusters:
        return None
    shown = sum(each["shown"] for each in clusters)
    scores = [100 * each["consistent"] / each["shown"] for each in clusters]
    return {
        "shown": shown,
        "overall": 100 * sum(each["consistent"] for each in clusters) / shown,
        "mean": statistics.fmean(scores),
        "deviation": statistics.pstdev(scores),
        "clusters": clusters,
    }
