"""The files and figures that ``review`` makes of a run and its decisions."""

from collections import Counter
from pathlib import Path
from typing import Any

from fuzzykernels.data.labels.provenance import CLUSTER, MODEL, SOURCES, Provenance
from fuzzykernels.data.labels.text import one_spelling
from fuzzykernels.errors import UserError
from fuzzykernels.report.finished import FinishedRun
from fuzzykernels.report.reviewing import ecotaxa
from fuzzykernels.report.reviewing.consistency import consistency
from fuzzykernels.report.reviewing.decisions import Decision
from fuzzykernels.report.reviewing.labels import Label, reviewed_labels
from fuzzykernels.tables import write_csv


def check_outputs(out: Path, table: Path | None) -> None:
    """Refuse to replace anything."""
    for path, name in ((out, "--out"), (table, "--ecotaxa")):
        if path is not None and path.exists():
            raise UserError(f"{path} exists, and `review` replaces no file; choose another {name}")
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
    sources = Counter(each.origin.source for each in labels)
    given = {each.label for each in labels if each.origin.source == CLUSTER}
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
    if table is not None:
        ecotaxa.write_import(table, labels)
    _write_labels(out, labels, run)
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


def _write_labels(out: Path, labels: list[Label], run: FinishedRun) -> None:
    header = ["image", "label", "source", "cluster", "cluster_name"]
    rows = [
        [each.image, each.label, each.origin.source, each.cluster, each.name] for each in labels
    ]
    if run.data.groups is not None:
        header.append("group")
        for row, group in zip(rows, run.data.groups.tolist(), strict=True):
            row.append(group)
    whole = ((*row, *each.origin[1:]) for row, each in zip(rows, labels, strict=True))
    write_csv(out, [*header, *Provenance._fields[1:]], whole)
