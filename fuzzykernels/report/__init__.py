"""The report of a run, and the review made in it. ``report`` and ``review`` are public."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

from fuzzykernels.data.packages import require_extra
from fuzzykernels.files import expand_data, expanded

if TYPE_CHECKING:
    from fuzzykernels.report.finished import FinishedRun

__all__ = ["report", "review"]


def report(
    run: str | Path, *, data: str | Path | None = None, labels: str | Path | None = None
) -> Path:
    """Write ``report.html`` into the finished ``run``, and return its path.

    ``data`` says where its images are, if they have moved, and ``labels`` the same of the label
    file of a run that has no record.
    """
    finished = _open(run, data, labels)
    from fuzzykernels.report.page.run_page import pictures_of, write_page

    return write_page(finished, pictures_of(finished))


def review(
    run: str | Path,
    decisions: str | Path,
    out: str | Path,
    *,
    ecotaxa: str | Path | None = None,
    leftover: str | None = None,
    data: str | Path | None = None,
    labels: str | Path | None = None,
) -> dict[str, Any]:
    """Turn the ``decisions`` that a report exported into the label file ``out``.

    ``ecotaxa`` names a table to write for EcoTaxa too. ``out`` must be new. The result has
    the counts of ``labels`` by their source, ``sure_changed``, ``sure_unseen``, ``new_classes``,
    the number of ``undecided`` clusters, and the ``consistency`` of the clusters; with a
    ``leftover`` class, also ``consistency_without_leftover``.

    Example::

        review("runs/first", "decisions-2026-05-04-143000.json", "reviewed.csv")
        train("foc", "my-images", "runs/second", labels="reviewed.csv", start_from="runs/first")
    """
    require_extra()
    from fuzzykernels.report.reviewing.applying import apply_review, check_outputs
    from fuzzykernels.report.reviewing.decisions import parse_decisions, read_export

    table = expanded(ecotaxa)
    check_outputs(out := Path(out).expanduser(), table)
    # Opening an older run reads all its images, so a wrong file is refused first.
    content = read_export(path := Path(decisions).expanduser())
    finished = _open(run, data, labels)
    return apply_review(finished, parse_decisions(content, path, finished), out, table, leftover)


def _open(run: str | Path, data: str | Path | None, labels: str | Path | None) -> "FinishedRun":
    require_extra()
    from fuzzykernels.progress import Progress
    from fuzzykernels.report.finished import FinishedRun

    source, file = data and expand_data(data), None if labels is None else Path(labels)
    return FinishedRun.open(Path(run).expanduser(), source, file, Progress().note)
