"""The ``select`` command: a file of the images to label."""

from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from fuzzykernels import machine
from fuzzykernels.data import sources
from fuzzykernels.data.image_set import ImageSet, Source
from fuzzykernels.data.originals import Originals
from fuzzykernels.data.packages import require
from fuzzykernels.errors import UserError
from fuzzykernels.options import check_names, options_of
from fuzzykernels.tables import write_csv
from fuzzykernels.train.config import recipes
from fuzzykernels.train.config.request import Request, as_stored
from fuzzykernels.train.config.settings import Recipe, Settings
from fuzzykernels.train.features.frozen import whole_graph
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
    for path, name in ((out, "--out"), (workbook, "--sheet")):
        if path is not None and path.exists():
            raise UserError(f"{path} exists, and may hold labels; choose another {name}")
    if workbook is not None and (workbook.suffix.lower() != ".xlsx" or workbook == out):
        raise UserError(f"--sheet is {workbook}, but must be a .xlsx file of its own")
    if workbook is not None:
        require(f"writing {workbook}", "openpyxl")
    check_budget(budget)
    check_names(given, options_of(Settings))
    source, progress = sources.identify(data), Progress()
    request = Request.of(Recipe, as_stored(given | {"soft_labels": True}))  # Every vote counts.
    request = recipes.with_image_size(request, source)
    machine.choose_device(request.device)
    recipes.check_weights(request, source)
    images, rows = sources.read_without_labels(data, request, progress.note)
    if request.labels is not None:
        names = {images.names[row] for row in rows.tolist()}
        images = sources.read(data, request, progress.note)
        rows = torch.tensor([row for row, name in enumerate(images.names) if name in names])
    if images.labelled_classes() >= 2:
        chosen = _informative_rows(images, rows, budget, request, source, progress).tolist()
    else:
        rows = rows[images.labels[rows] < 0]
        chosen = typical_rows(images, rows, budget, request, source, progress).tolist()
    picked = [images.names[row] for row in chosen]
    if workbook is not None:
        originals = Originals(data, images, request.scaling())
        pictures = (originals.picture(row, sheet.SIDE) for row in chosen)
        sheet.write_sheet(workbook, picked, pictures, images.classes)
    if out is not None:
        write_csv(out, ["image", "label"], ([name, ""] for name in picked))
    return picked


def _informative_rows(
    data: ImageSet, rows: Tensor, count: int, request: Request, source: Source, progress: Progress
) -> Tensor:
    check_budget(count, len(rows))
    graph = whole_graph(data, request, source, progress)
    worth = worth_of_a_vote(graph, data.votes_on(graph.rows), len(data.classes))
    chosen = rows[spread_out(graph.points[rows], worth[rows], count, request.seed)]
    voted = int((data.labels[chosen] >= 0).sum())
    progress.note(f"Selected {count - voted:,} images with no vote, and {voted:,} to vote on again")
    return chosen
