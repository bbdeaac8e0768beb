"""``report.html``: one file with its own pictures, style and script."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from fuzzykernels.data.cache import Use
from fuzzykernels.data.image_set import UNKNOWN, ImageSet
from fuzzykernels.data.originals import Originals
from fuzzykernels.data.sources import read_new_images
from fuzzykernels.errors import UserError
from fuzzykernels.files import outputs_of
from fuzzykernels.progress import Progress
from fuzzykernels.report.finished import FinishedRun
from fuzzykernels.report.page import summary
from fuzzykernels.report.page.clusters import describe_clusters
from fuzzykernels.report.page.confusion import describe_confusion, short_names
from fuzzykernels.report.page.render import describe_images, render, tally_title
from fuzzykernels.report.reviewing.decisions import is_sure
from fuzzykernels.trainer.run_folder import RunFolder

_DOUBTFUL = 48


def write_report(folder: RunFolder, source: str | Path, data: ImageSet) -> Path:
    """Write the report of a finished run whose ``data`` is at hand."""
    run = FinishedRun.beside(folder, source, data, folder.read_settings())
    return write_page(run, Originals(source, data, run.settings.reader()))


def pictures_of(run: FinishedRun) -> Originals | None:
    """Those of the run's images that are still there, under whatever names."""
    if (shape := run.data.images.shape[1:])[1:] == (1, 1):
        return None  # a user's own features
    options, note = replace(run.settings, skip_unreadable=True), Progress().note
    try:
        present = read_new_images(run.source, shape, note, options, Use.SHOW)
        found = Originals(run.source, present, options.reader())
        gone = sum(each not in found.rows for each in run.data.images.hashes)
        if gone == len(run.data.names):
            raise UserError(f"{run.source} is not the data that {run.folder.path} trained on")
    except UserError as error:
        error.add_note("If the run's images have moved, give --data")
        raise
    if gone:
        note(f"{gone:,} of the run's images have gone or changed, and get no picture")
    return found


def write_page(run: FinishedRun, originals: Originals | None) -> Path:
    """Write the report into the run's folder. Images go by their position in the data."""
    classes, (confusion, cells) = run.data.classes, describe_confusion(run)
    confidence = run.confidence if classes else run.cluster_confidence
    doubtful = np.argsort(confidence, kind="stable")[:_DOUBTFUL].tolist()
    clusters = describe_clusters(run)
    galleries = [each[kind] for each in clusters for kind in ("typical", "borderline", "others")]
    rows = sorted(set(doubtful).union(*galleries, *(each["rows"] for each in cells.values())))
    content = {
        "run": run.identity,
        "size": len(run.data.names),
        "classes": classes,
        "short": short_names(classes),
        "tally": tally_title(run.data),
        "doubtful": doubtful,
        "clusters": clusters,
        "cells": cells,
        "table": run.scored_table().name,
        "images": _images(run, originals, rows),
    }
    with outputs_of("report"):
        described = summary.describe(run)
        render("run.html", run.folder.report, **described, confusion=confusion, content=content)
    return run.folder.report


def _images(run: FinishedRun, originals: Originals | None, rows: list[int]) -> dict[int, Any]:
    found = describe_images(run.data, originals, rows, run.probabilities(rows))
    is_folded = run.scored_table() == run.folder.out_of_fold
    held_out = (
        dict(zip(*(each.tolist() for each in run.scored()), strict=True)) if is_folded else {}
    )
    for row, each in found.items():
        facts = run.facts[row]
        each |= {"label": _label_in_words(run, row), "ruled_out": facts.strikes}
        each["sure"] = facts.label if is_sure(facts) else ""
        if run.data.cast is None:
            each["votes"] = []
        if row in held_out:
            each["held_out"] = held_out[row]
        if run.cluster is not None:
            each["cluster"] = int(run.cluster[row]), round(float(run.cluster_confidence[row]), 2)
    return found


def _label_in_words(run: FinishedRun, row: int) -> str:
    data, facts = run.data, run.facts[row]
    if is_sure(facts):
        return f"{facts.label}, a sure label"
    if (known := int(data.truth[row])) == UNKNOWN:
        return "none, as the votes are tied" if data.fuzzy[row] else "none from people"
    if data.fuzzy[row]:
        return f"{data.classes[known]} leads, but is not sure"
    return f"{data.classes[known]}, " + (
        "before the last review" if facts.is_by_machine else "kept for scoring"
    )
