"""A review as a table that EcoTaxa imports."""

from collections import Counter
from collections.abc import Iterator
from pathlib import Path, PurePosixPath

from fuzzykernels.data.labels.formats.ecotaxa import CATEGORY, STATUS
from fuzzykernels.data.labels.provenance import PEOPLE
from fuzzykernels.report.reviewing.labels import JUDGED, Label
from fuzzykernels.tables import write_csv

# With these empty, EcoTaxa credits whoever imports. Without them, the earlier annotator.
_CREDIT = ("object_annotation_person_name", "object_annotation_date")
_HEADER = ("img_file_name", "object_id", CATEGORY, STATUS, *_CREDIT)


def write_import(path: Path, labels: list[Label]) -> None:
    """Every change since the export, of earlier rounds too."""
    rows = [("[t]",) * len(_HEADER), *((*row, *[""] * len(_CREDIT)) for row in _rows(labels))]
    # Only an export's ids must stay as they are. Those made of file names may look like formulas.
    verbatim = ["object_id"] if any(each.origin.object_id for each in labels) else []
    # EcoTaxa reads a file with no byte-order mark as Latin-1.
    write_csv(path, _HEADER, rows, "\t", "utf-8-sig", verbatim)


def _rows(labels: list[Label]) -> Iterator[tuple[str, str, str, str]]:
    is_export = any(each.origin.exported_status for each in labels)
    stems = [PurePosixPath(each.image).stem for each in labels]
    counts = Counter(stems)
    for each, stem in zip(labels, stems, strict=True):
        origin = each.origin
        is_by_people = origin.source == PEOPLE
        is_as_exported = is_by_people and each.label == origin.exported_label
        if is_as_exported and origin.exported_status in ("validated", "dubious"):
            continue
        if origin.exported_status in JUDGED and not (is_by_people or origin.shown):
            continue  # such as an audit's consensus
        if each.label and (origin.exported_status or not is_export):
            identity = origin.object_id or (stem if counts[stem] == 1 else each.image)
            status = "validated" if is_by_people or origin.shown else "predicted"
            yield each.image, identity, each.label, status
