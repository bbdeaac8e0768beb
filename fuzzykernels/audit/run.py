"""An audit from start to finish, and its page."""

from pathlib import Path
from typing import Any

import torch

import fuzzykernels as fk
from fuzzykernels.audit import SETTINGS
from fuzzykernels.data import sources
from fuzzykernels.data.image_set import UNKNOWN
from fuzzykernels.data.originals import Originals
from fuzzykernels.data.record import ANONYMOUS
from fuzzykernels.data.splits import CROSS_VALIDATION, complete_splits
from fuzzykernels.errors import UserError
from fuzzykernels.features.frozen import Viewer
from fuzzykernels.features.timm_models import without_folders
from fuzzykernels.files import PARTIAL, is_output_of, outputs_of
from fuzzykernels.formats import write_json
from fuzzykernels.graph.of_images import whole_graph
from fuzzykernels.machine import is_exhausted
from fuzzykernels.progress import Progress
from fuzzykernels.report.page.render import describe_images, render, tally_title
from fuzzykernels.seeds import derive
from fuzzykernels.tables import write_csv
from fuzzykernels.votes import habits
from fuzzykernels.votes.consensus import check_size
from fuzzykernels.votes.findings import Findings, write_labels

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
_SHOWN, _LEAST_DOUBT = 300, 0.1


def run_audit(data: str | Path, out: Path, given: dict[str, Any]) -> dict[str, Any]:
    """The work of ``fuzzykernels.audit.audit``."""
    _check_folder(out)
    viewer = Viewer(data, given | {"soft_labels": True}, progress := Progress())
    options = viewer.options
    viewer.check_weights()
    images = sources.read(data, options, progress.note)
    if len(images.classes) < 2:
        raise UserError(
            f"an audit needs two classes or more; give {data} --labels or class folders"
        )
    votes = images.votes_on(torch.arange(len(images.names)))
    check_size(len(images.names), votes, len(images.classes))
    # A hold-out's votes label no other image, so that a run on `labels.csv` can be scored on them.
    try:
        images = complete_splits(images, derive(options.seed, "splits"), None)
    except UserError:
        images = complete_splits(images, 0, CROSS_VALIDATION)
    graph, settings = whole_graph(images, viewer)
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
    used = {
        name: getattr(settings, name)
        for name in (*SETTINGS, "input_size", "views", "original_size")
    }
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
        sources.write_skipped(out / "skipped.csv", images, progress.note)
        write_json(out / "audit.json", summary)
        names = [Path(each).resolve().name for each in (data, options.labels) if each]
        heading = {"title": f"Audit of {names[-1]}", "data": names[0]}
        write_page(
            out / _PAGE, found, Originals(data, images, options.reader()), **heading, **result
        )
    return result


def _is_leftover(path: Path) -> bool:
    """Whether an audit that was stopped has left it, and nobody has changed it since."""
    return bool(PARTIAL.fullmatch(path.name)) or is_output_of("audit", path)


def _check_folder(out: Path) -> None:
    paths = out.iterdir() if out.is_dir() else ()
    if out.is_file() or (out / _PAGE).exists() or not all(map(_is_leftover, paths)):
        raise UserError(f"{out} exists and is not an empty folder; choose another --out")


def write_page(path: Path, found: Findings, originals: Originals, **variables: Any) -> None:
    """``variables`` are the audit's result, with a ``title`` and the ``data``'s name."""
    data, doubt = found.data, found.doubt()
    doubted = int((doubt >= _LEAST_DOUBT).sum())
    rows = doubt.argsort(descending=True, stable=True)[: min(doubted, _SHOWN)]
    shown, votes = rows.tolist(), data.votes_on(rows)
    images = describe_images(data, originals, shown, found.posterior[rows].numpy())
    for row in shown:
        images[row] |= {"given": int(found.given[row]), "doubt": round(float(doubt[row]), 3)}
        images[row] |= {"tied": bool(found.is_tied[row]), "voters": []}
    columns = (each.tolist() for each in (votes.rows, votes.voters, votes.labels, votes.weights))
    for place, voter, label, weight in zip(*columns, strict=True):
        if (name := votes.annotators[voter]) != ANONYMOUS:
            images[shown[place]]["voters"].append((name + f" ×{weight:g}" * (weight != 1), label))
    cast = found.people.counts(*found.posterior.shape).sum(1)
    render(
        "audit.html",
        path,
        content={
            "classes": data.classes,
            "tally": tally_title(data),
            "doubtful": shown,
            "images": images,
        },
        carelessness=habits.carelessness(variables["annotators"]),
        enough_votes=habits.ENOUGH_VOTES,
        by_machine=int(((found.given != UNKNOWN) & (cast == 0)).sum()),
        lone_share=float((cast == 1).sum() / cast.sum().clamp(min=1)),
        doubted=doubted,
        least_doubt=_LEAST_DOUBT,
        **variables,
    )
