"""A review as a table that EcoTaxa imports."""

from collections import Counter
from pathlib import Path, PurePosixPath

from fuzzykernels.data.labels.files import declared_format
from fuzzykernels.data.labels.formats import ecotaxa
from fuzzykernels.data.labels.match import MISSING, match
from fuzzykernels.data.labels.table import Table
from fuzzykernels.data.problems import Problems
from fuzzykernels.report.finished import FinishedRun
from fuzzykernels.report.reviewing.labels import Label

HEADER = ("img_file_name", "object_id", ecotaxa.CATEGORY, "object_annotation_status")


def import_rows(run: FinishedRun, labels: list[Label], shown: set[int]) -> list[tuple[str, ...]]:
    """All but the header. Only what somebody has looked at is validated."""
    exported = _exported_objects(run)
    objects = _named_by_files(run.data.names) if exported is None else exported
    sure = run.sure_labels() >= 0
    rows: list[tuple[str, ...]] = [("[t]",) * len(HEADER)]
    for row, identity in objects.items():
        each = labels[row]
        is_seen = each.source == "votes" or row in shown
        # What EcoTaxa has validated keeps its author, unless the reviewer saw it and changed it.
        is_kept = exported is not None and sure[row] and not (each.source == "cluster" and is_seen)
        if each.label and not is_kept:
            rows.append((each.image, identity, each.label, "validated" if is_seen else "predicted"))
    return rows


def _named_by_files(names: tuple[str, ...]) -> dict[int, str]:
    stems = [PurePosixPath(name).stem for name in names]
    counts = Counter(stems)
    return {row: stem if counts[stem] == 1 else names[row] for row, stem in enumerate(stems)}


def _exported_objects(run: FinishedRun) -> dict[int, str] | None:
    """Each object's id by its first image, if the run's labels were an export with ids."""
    options = run.settings
    path = None if options.labels is None else Path(options.labels)
    if path is None or declared_format(path, options) not in (None, ecotaxa.FORMAT):
        return None
    table = Table(path, options.encoding)
    if table.column(ecotaxa.CATEGORY) is None or table.column("object_id") is None:
        return None
    images = ecotaxa.first_images(table, Problems())
    rows = match(list(images.values()), run.data.names, Path(run.source))[0].tolist()
    return {row: identity for row, identity in zip(rows, images, strict=True) if row != MISSING}
