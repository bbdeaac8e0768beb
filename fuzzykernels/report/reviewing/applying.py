"""The files and figures that ``review`` makes of a run and its decisions."""

from collections import Counter
from pathlib import Path
from typing import Any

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
    sources = Counter(each.source for each in labels)
    result: dict[str, Any] = {
        "labels": {source: sources[source] for source in ("cluster", "votes", "none")},
        "without_class": [n for n, each in decisions.items() if not (each.label or each.rejected)],
        "consistency": consistency(decisions),
    }
    if leftover is not None:
        rest = _without(one_spelling(leftover).strip(), run, decisions)
        result["consistency_without_leftover"] = consistency(rest)
    if table is not None:
        shown = {row for each in decisions.values() for row in each.shown}
        rows = ecotaxa.import_rows(run, labels, shown)
        # EcoTaxa reads a file with no byte-order mark as Latin-1.
        write_csv(table, ecotaxa.HEADER, rows, "\t", "utf-8-sig")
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
    if run.data.groups is None:
        write_csv(out, Label._fields, labels)
    else:
        pairs = zip(labels, run.data.groups.tolist(), strict=True)
        write_csv(out, (*Label._fields, "group"), ((*each, group) for each, group in pairs))
