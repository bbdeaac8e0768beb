"""``report.html``: one file with its own pictures, style and script."""

from pathlib import Path
from typing import Any

import numpy as np

from fuzzykernels.data.image_set import ImageSet
from fuzzykernels.data.originals import Originals
from fuzzykernels.report.finished import FinishedRun
from fuzzykernels.report.page import summary
from fuzzykernels.report.page.clusters import describe_clusters
from fuzzykernels.report.page.confusion import describe_confusion
from fuzzykernels.report.page.images import describe_images
from fuzzykernels.report.page.names import short_names
from fuzzykernels.report.page.render import render
from fuzzykernels.train.runs.folder import RunFolder

_DOUBTFUL = 48


def write_report(folder: RunFolder, source: str | Path, data: ImageSet) -> Path:
    """Write the report of a finished run whose ``data`` is at hand."""
    return write_page(FinishedRun.beside(folder, source, data, folder.read_settings()))


def write_page(run: FinishedRun) -> Path:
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
        "doubtful": doubtful,
        "clusters": clusters,
        "cells": cells,
        "table": run.scored_table().name,
        "images": _images(run, rows),
    }
    render(
        "run.html", run.folder.report, **summary.describe(run), confusion=confusion, content=content
    )
    return run.folder.report


def _images(run: FinishedRun, rows: list[int]) -> dict[int, dict[str, Any]]:
    originals, sure = Originals(run.source, run.data, run.settings.scaling()), run.sure_labels()
    facts = describe_images(originals, rows, run.probabilities(rows))
    for row, each in facts.items():
        each |= {"label": int(sure[row]), "known": int(run.data.truth[row])}
        if run.cluster is not None:
            each["cluster"] = int(run.cluster[row]), round(float(run.cluster_confidence[row]), 2)
    return facts
