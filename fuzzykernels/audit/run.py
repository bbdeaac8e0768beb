"""An audit from start to finish."""

from pathlib import Path
from typing import Any

import torch

import fuzzykernels as fk
from fuzzykernels.audit import SETTINGS, habits
from fuzzykernels.audit.findings import Findings
from fuzzykernels.audit.label_table import write_labels
from fuzzykernels.audit.page import write_page
from fuzzykernels.data import sources
from fuzzykernels.data.image_set import UNKNOWN
from fuzzykernels.data.originals import Originals
from fuzzykernels.data.splits import CROSS_VALIDATION, complete_splits
from fuzzykernels.errors import UserError
from fuzzykernels.files import PARTIAL, is_output_of, outputs_of
from fuzzykernels.tables import write_csv
from fuzzykernels.train.crowd.consensus import check_size
from fuzzykernels.train.features.frozen import request_to_look, whole_graph
from fuzzykernels.train.memory import is_exhausted
from fuzzykernels.train.models.timm_models import without_folders
from fuzzykernels.train.progress import Progress
from fuzzykernels.train.runs.folder import write_skipped
from fuzzykernels.train.runs.formats import write_json
from fuzzykernels.train.seeds import derive

_PAGE = "report.html"  # It is written last.
_ANNOTATORS = (
    "annotator",
    "votes",
    "accuracy",
    "low",
    "high",
    "usual_confusions",
    "others",
    "chance",
    "careless",
)
_CONFUSIONS = ("class", "other_class", "share", "swapped", "votes")


def run_audit(data: str | Path, out: Path, given: dict[str, Any]) -> dict[str, Any]:
    """The work of ``fuzzykernels.audit.audit``."""
    _check_folder(out)
    source, progress = sources.identify(data), Progress()
    request = request_to_look(given, source)
    images = sources.read(data, request, progress.note)
    if len(images.classes) < 2:
        raise UserError(
            f"an audit needs two classes or more; give {data} --labels or class folders"
        )
    votes = images.votes_on(torch.arange(len(images.names)))
    check_size(len(images.names), votes, len(images.classes))
    # A hold-out's votes label no other image, so that a run on `labels.csv` can be scored on them.
    try:
        images = complete_splits(images, derive(request.seed, "splits"), None)
    except UserError:
        images = complete_splits(images, 0, CROSS_VALIDATION)
    graph, settings = whole_graph(images, request, source, progress)
    progress.note("Weighing the votes against out-of-fold predictions")
    try:
        found = Findings.of(images, graph)
    except (MemoryError, RuntimeError) as error:
        if not is_exhausted(error):
            raise
        raise UserError(
            "the audit ran out of memory; merge classes, or use fewer images"
        ) from error

    is_voted = found.given != UNKNOWN
    backbone = without_folders(settings.backbone) if settings.pretrained else "descriptors"
    result: dict[str, Any] = {
        "images": len(images.names),
        "voted": int(is_voted.sum()),
        "changed": int((found.label() != found.given)[is_voted].sum()),
        "expected_wrong": float(found.doubt().sum()),
        "image_model": {"backbone": backbone, **found.image_model()},
    }
    used = {name: getattr(settings, name) for name in (*SETTINGS, "input_size", "views")}
    summary = {"version": fk.__version__, "settings": used, **result}
    by_name = habits.tallies(found)
    result["annotators"] = habits.annotators(by_name, images.classes)
    result["confusions"] = habits.confusions(by_name, images.classes)
    for path in filter(_is_leftover, list(out.glob("*"))):
        path.unlink(missing_ok=True)
    with outputs_of("audit"):
        write_labels(out / "labels.csv", found)
        for name, header in (("annotators", _ANNOTATORS), ("confusions", _CONFUSIONS)):
            write_csv(out / f"{name}.csv", header, (each.values() for each in result[name]))
        write_skipped(out / "skipped.csv", images, progress.note)
        write_json(out / "audit.json", summary)
        names = [Path(each).resolve().name for each in (data, request.labels) if each]
        heading = {"title": f"Audit of {names[-1]}", "data": names[0]}
        write_page(
            out / _PAGE, found, Originals(data, images, request.reader()), **heading, **result
        )
    return result


def _is_leftover(path: Path) -> bool:
    """Whether an audit that was stopped has left it, and nobody has changed it since."""
    return bool(PARTIAL.fullmatch(path.name)) or is_output_of("audit", path)


def _check_folder(out: Path) -> None:
    paths = out.iterdir() if out.is_dir() else ()
    if out.is_file() or (out / _PAGE).exists() or not all(map(_is_leftover, paths)):
        raise UserError(f"{out} exists and is not an empty folder; choose another --out")
