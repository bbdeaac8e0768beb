"""Labels as a table that EcoTaxa imports."""

from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path, PurePosixPath

from fuzzykernels.data.labels.formats.ecotaxa import CATEGORY, STATUS
from fuzzykernels.data.record import PEOPLE, Facts
from fuzzykernels.tables import write_csv

JUDGED = ("validated", "dubious", "discarded")
# With these empty, EcoTaxa credits whoever imports. Without them, the earlier annotator.
_CREDIT = ("object_annotation_person_name", "object_annotation_date")
_HEADER = ("img_file_name", "object_id", CATEGORY, STATUS, *_CREDIT)


def write_import(path: Path, names: Sequence[str], labels: list[Facts]) -> None:
    """Every change since the export, of earlier rounds too."""
    rows = [
        ("[t]",) * len(_HEADER),
        *((*row, *[""] * len(_CREDIT)) for row in _rows(names, labels)),
    ]
    # Only an export's ids must stay as they are. Those made of file names may look like formulas.
    verbatim = ["object_id"] if any(each.object_id for each in labels) else []
    # EcoTaxa reads a file with no byte-order mark as Latin-1.
    write_csv(path, _HEADER, rows, "\t", "utf-8-sig", verbatim)


def _rows(names: Sequence[str], labels: list[Facts]) -> Iterator[tuple[str, str, str, str]]:
    is_export = any(each.exported_status for each in labels)
    stems = [PurePosixPath(name).stem for name in names]
    counts = Counter(stems)
    for name, each, stem in zip(names, labels, stems, strict=True):
        is_by_people = each.source == PEOPLE
        is_as_exported = is_by_people and each.label == each.exported_label
        if is_as_exported and each.exported_status in ("validated", "dubious"):
            continue
        if each.exported_status in JUDGED and not (is_by_people or each.shown):
            continue  # such as an audit's consensus
        if each.label and (each.exported_status or not is_export):
            identity = each.object_id or (stem if counts[stem] == 1 else name)
            status = "validated" if is_by_people or each.shown else "predicted"
            yield name, identity, each.label, status
