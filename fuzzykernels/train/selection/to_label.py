"""The ``select`` command: a file of the images to label."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from fuzzykernels.data import sources
from fuzzykernels.data.image_set import ImageSet, Source, Split
from fuzzykernels.data.originals import Originals
from fuzzykernels.data.packages import require
from fuzzykernels.errors import UserError
from fuzzykernels.files import check_replaceable, outputs_of
from fuzzykernels.options import check_names, flags_of
from fuzzykernels.tables import write_csv
from fuzzykernels.train.config.request import Request
from fuzzykernels.train.config.settings import Settings
from fuzzykernels.train.crowd.consensus import check_size
from fuzzykernels.train.features.frozen import request_to_look, whole_graph
from fuzzykernels.train.progress import Progress
from fuzzykernels.train.selection import sheet
from fuzzykernels.train.selection.informative import spread_out, worth_of_a_vote
from fuzzykernels.train.selection.typical import check_budget, typical_rows


def select_images(
    data: str | Path, budget: int, out: Path | None, workbook: Path | None, given: dict[str, Any]
) -> list[str]:
    """The work of ``fuzzykernels.train.select``."""
    if out is not None and out.suffix.lower() == ".xlsx" and workbook is None:
        out, workbook = None, out
    if (last := out or workbook) and last.exists():
        raise UserError(f"{last} exists, and may hold labels; choose another --out")
    check_replaceable(workbook, "select", "--sheet")
    if workbook is not None and (workbook.suffix.lower() != ".xlsx" or workbook == out):
        raise UserError(f"--sheet is {workbook}, but must be a .xlsx file of its own")
    if workbook is not None:
        require(f"writing {workbook}", "openpyxl")
    check_budget(budget)
    check_names(given, flags_of(Settings))
    source, progress = sources.identify(data), Progress()
    request = request_to_look(given, source)
    if request.labels is None:
        images, rows = sources.read_without_labels(data, request, progress.note)
    else:
        images = sources.read(data, request, progress.note)
        rows = images.rows(Split.TRAIN, Split.UNLABELED)
    counts = images.votes_on(rows).counts(len(rows), len(images.classes))
    if counts.any(0).sum() >= 2:
        chosen = _informative_rows(images, rows, budget, request, source, progress).tolist()
    else:
        chosen = typical_rows(
            images, rows[~counts.any(1)], budget, request, source, progress
        ).tolist()
    picked = [images.names[row] for row in chosen]
    with outputs_of("select"):
        if workbook is not None:
            originals, hashes = Originals(data, images, request.reader()), images.images.hashes
            pictures = (originals.picture(hashes[row], sheet.SIDE) for row in chosen)
            sheet.write_sheet(workbook, picked, pictures, images.classes)
        if out is not None:
            write_csv(out, ["image", "label"], ([name, ""] for name in picked))
    return picked


def _informative_rows(
    data: ImageSet, rows: Tensor, count: int, request: Request, source: Source, progress: Progress
) -> Tensor:
    check_budget(count, len(rows))
    votes = data.votes_on(rows)
    check_size(len(data.names), votes, len(data.classes))
    graph, _ = whole_graph(data, request, source, progress)
    worth = worth_of_a_vote(graph, replace(votes, rows=rows[votes.rows]), len(data.classes))
    chosen = rows[spread_out(graph.points[rows], worth[rows], count, request.seed)]
    voted = int(torch.isin(chosen, rows[votes.rows]).sum())
    progress.note(f"Selected {count - voted:,} images with no vote, and {voted:,} to vote on again")
    return chosen
