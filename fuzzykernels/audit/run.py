"""An audit from start to finish."""

from pathlib import Path
from typing import Any

from fuzzykernels import machine
from fuzzykernels.audit.findings import Findings
from fuzzykernels.audit.label_table import write_labels
from fuzzykernels.data import sources
from fuzzykernels.data.image_set import UNKNOWN
from fuzzykernels.data.originals import Originals
from fuzzykernels.errors import UserError
from fuzzykernels.report.page.images import describe_images
from fuzzykernels.report.page.render import render
from fuzzykernels.tables import write_csv
from fuzzykernels.train.config import recipes
from fuzzykernels.train.config.request import Request, as_stored
from fuzzykernels.train.config.settings import Recipe
from fuzzykernels.train.features.frozen import whole_graph
from fuzzykernels.train.progress import Progress
from fuzzykernels.train.runs.folder import write_skipped

_SHOWN = 300
_ANNOTATORS = ("annotator", "votes", "accuracy", "low", "high", "usual_confusions")
_CONFUSIONS = ("class", "other_class", "share", "swapped", "votes")


def run_audit(data: str | Path, out: Path, given: dict[str, Any]) -> dict[str, Any]:
    """The work of ``fuzzykernels.audit.audit``."""
    if out.exists() and (not out.is_dir() or any(out.iterdir())):
        raise UserError(f"{out} exists and is not an empty folder; choose another --out")
    source, progress = sources.identify(data), Progress()
    request = Request.of(Recipe, as_stored(given | {"soft_labels": True}))  # Every vote counts.
    request = recipes.with_image_size(request, source)
    machine.choose_device(request.device)
    recipes.check_weights(request, source)
    images = sources.read(data, request, progress.note)
    if len(images.classes) < 2:
        raise UserError(
            f"an audit needs two classes or more; give {data} --labels or class folders"
        )
    graph = whole_graph(images, request, source, progress)
    progress.note("Weighing the votes against out-of-fold predictions")
    found = Findings.of(images, graph)

    doubt, is_voted = found.doubt(), found.given != UNKNOWN
    result: dict[str, Any] = {
        "images": len(images.names),
        "voted": int(is_voted.sum()),
        "changed": int((found.posterior.argmax(1) != found.given)[is_voted].sum()),
        "expected_wrong": float(doubt.sum()),
        "annotators": found.annotators(),
        "confusions": found.confusions(),
    }
    write_labels(out / "labels.csv", found)
    for name, header in (("annotators", _ANNOTATORS), ("confusions", _CONFUSIONS)):
        write_csv(out / f"{name}.csv", header, (each.values() for each in result[name]))
    write_skipped(out / "skipped.csv", images, progress.note)

    rows = doubt.argsort(descending=True, stable=True)
    shown = rows[is_voted[rows]][:_SHOWN].tolist()
    facts = describe_images(
        Originals(data, images, request.scaling()), shown, found.posterior[shown].numpy()
    )
    for row in shown:
        facts[row] |= {"given": int(found.given[row]), "doubt": round(float(doubt[row]), 2)}
    content = {"classes": images.classes, "doubtful": shown, "images": facts}
    names = [Path(each).resolve().name for each in (data, request.labels) if each]
    title = f"Audit of {names[-1]}"
    render("audit.html", out / "report.html", title=title, data=names[0], content=content, **result)
    return result
