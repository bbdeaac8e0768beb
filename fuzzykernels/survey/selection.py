"""The ``select`` command: the images to label, as a table and as a workbook with thumbnails."""

import heapq
import io
import re
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
from PIL import Image
from torch import Tensor
from torch.nn import functional

from fuzzykernels.data import sources
from fuzzykernels.data.image_set import ImageSet, Split
from fuzzykernels.data.originals import Originals
from fuzzykernels.data.packages import require
from fuzzykernels.data.record import Votes
from fuzzykernels.errors import UserError
from fuzzykernels.features.frozen import Viewer
from fuzzykernels.features.settings import FeatureSettings
from fuzzykernels.files import atomic, check_replaceable, outputs_of
from fuzzykernels.graph.clusters import representatives
from fuzzykernels.graph.neighbours import Graph
from fuzzykernels.graph.novelty import DIFFUSION_STEPS, novelty
from fuzzykernels.graph.of_images import check_budget, typical_rows, whole_graph
from fuzzykernels.graph.propagation import refined
from fuzzykernels.options import check_names, flags_of
from fuzzykernels.progress import Progress
from fuzzykernels.seeds import derive
from fuzzykernels.tables import write_csv
from fuzzykernels.votes.consensus import check_size, consensus

_POOL = 20_000  # The least worthwhile of more images are left out.
_NOVEL_SHARE = 0.5  # of the budget
_SIDE = 160  # pixels


def select_images(
    data: str | Path,
    budget: int,
    out: Path | None,
    workbook: Path | None,
    at_random: bool,
    within: str | None,
    given: dict[str, Any],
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
    if within is not None and not at_random:
        raise UserError("--within is for --random; add that, or drop it")
    check_names(given, flags_of(FeatureSettings))
    viewer = Viewer(data, given | {"soft_labels": True}, progress := Progress())
    options = viewer.options
    if not at_random:
        viewer.check_weights()
    if options.labels is None:
        images, rows = sources.read_without_labels(data, options, progress.note)
    else:
        images = sources.read(data, options, progress.note)
        rows = images.rows(Split.TRAIN, Split.UNLABELED)
    counts = images.votes_on(rows).counts(len(rows), len(images.classes))
    if at_random:
        is_unlabelled = ~(counts.any(1) | images.where("shown", "edited")[rows])
        if within is not None:
            is_unlabelled &= torch.tensor([within in name for name in images.names])[rows]
        chosen = _random_rows(images, rows[is_unlabelled], budget, options.seed)
    elif counts.any(0).sum() >= 2:
        chosen = _informative_rows(images, rows, budget, viewer).tolist()
    else:
        chosen = typical_rows(images, rows[~counts.any(1)], budget, viewer).tolist()
    picked = [images.names[row] for row in chosen]
    with outputs_of("select"):
        if workbook is not None:
            originals, hashes = Originals(data, images, options.reader()), images.images.hashes
            pictures = (originals.picture(hashes[row], _SIDE) for row in chosen)
            _write_sheet(workbook, picked, pictures, images.classes)
        if out is not None:
            write_csv(out, ["image", "label"], ([name, ""] for name in picked))
    return picked


def _informative_rows(data: ImageSet, rows: Tensor, count: int, viewer: Viewer) -> Tensor:
    """Images that may be of new classes, in turn with those where one more vote is worth most."""
    check_budget(count, len(rows))
    votes = data.votes_on(rows)
    check_size(len(data.names), votes, len(data.classes))
    graph, _ = whole_graph(data, viewer)
    votes = replace(votes, rows=rows[votes.rows])
    known = functional.normalize(votes.counts(len(data.names), len(data.classes)), p=1)
    novel = novel_nodes(graph, known, rows, int(_NOVEL_SHARE * count))
    worth = worth_of_a_vote(graph, votes, len(data.classes))
    pool = rows[~torch.isin(rows, novel)]
    pool, count = pool[worth[pool].argsort(descending=True, stable=True)], count - len(novel)
    pool = pool[: max(min(int(worth[pool].count_nonzero()), _POOL), count)]
    seed = viewer.options.seed
    unsure = pool[representatives(graph.points[pool], count, seed, worth[pool] + 1e-9)]
    voted = int(torch.isin(unsure, votes.rows).sum())
    viewer.progress.note(
        f"Selected {len(novel) + count - voted:,} images with no vote, and {voted:,} to vote on "
        f"again; {len(novel):,} are the least like any labelled class"
    )
    turns = torch.cat([torch.linspace(0, 1, len(each)) for each in (unsure, novel)])
    return torch.cat([unsure, novel])[turns.argsort(stable=True)]


def novel_nodes(graph: Graph, known: Tensor, allowed: Tensor, count: int) -> Tensor:
    """The most novel of those ``allowed``. Each pick makes what lies around it familiar."""
    points, edges = graph.fine
    allowed = allowed[~known[allowed].any(1)]
    values, picks = novelty(points, edges, known)[allowed], []
    allowed_points = edges.diffused(points, DIFFUSION_STEPS)[allowed]
    for _ in range(min(count, len(allowed))):
        picks.append(pick := int(values.argmax()))
        values *= 1 - (allowed_points @ allowed_points[pick]).clamp(0, 1)
        values[picks] = -1
    return allowed[picks]


def _random_rows(data: ImageSet, rows: Tensor, count: int, seed: int) -> list[int]:
    """Each name has its own lot, so a larger budget or new images keep the earlier picks' order."""
    check_budget(count, len(rows))
    return heapq.nsmallest(count, rows.tolist(), lambda row: derive(seed, data.names[row]))


def worth_of_a_vote(graph: Graph, votes: Votes, classes: int) -> Tensor:
    """For each node, how near its two likeliest classes are, less for each vote that it has.

    It is 0 where all of an image's votes agree with its consensus.
    """
    counts = votes.counts(len(graph.rows), classes)
    posterior, cast = consensus(graph, votes, classes).posterior, counts.sum(1)
    is_disputed = (counts.count_nonzero(1) > 1)[:, None]
    belief = refined(graph, posterior.where(is_disputed, functional.normalize(counts, p=1)))
    first, second = belief.where(cast[:, None] == 0, posterior).topk(2).values.unbind(1)
    is_settled = (cast > 0) & (counts.gather(1, posterior.argmax(1, keepdim=True))[:, 0] == cast)
    return ((1 - first + second + 1e-4) / (1 + cast)).masked_fill(is_settled, 0)


def _write_sheet(
    path: Path, names: Sequence[str], pictures: Iterable[Image.Image | None], classes: Sequence[str]
) -> None:
    """``label`` offers the classes, and takes a new one too. Once filled in, it is a label file."""
    import openpyxl
    from openpyxl.drawing.image import Image as Drawing
    from openpyxl.worksheet.datavalidation import DataValidation

    book = openpyxl.Workbook()
    sheet, choices = book.active, book.create_sheet("classes")
    sheet.append(["image", "label"])
    for column, width in zip("ABC", (40, 28, _SIDE / 6.5), strict=True):
        sheet.column_dimensions[column].width = width
    for target, texts, first in ((sheet, names, 2), (choices, classes, 1)):
        for row, text in enumerate(texts, first):
            # Else a name that starts with = would be a formula.
            target.cell(row, 1, _legal(text)).data_type = "s"
    for row, picture in enumerate(pictures, 2):
        if picture is not None:
            scale = _SIDE / max(picture.size)
            size = max(round(picture.width * scale), 1), max(round(picture.height * scale), 1)
            picture.resize(size).save(content := io.BytesIO(), "JPEG", quality=90)
            sheet.add_image(Drawing(content), f"C{row}")
            sheet.row_dimensions[row].height = 0.78 * _SIDE  # in points
    if classes:
        offer = DataValidation(type="list", formula1=f"classes!$A$1:$A${len(classes)}")
        offer.add(f"B2:B{len(names) + 1}")
        sheet.add_data_validation(offer)
    sheet.freeze_panes = "A2"
    path.parent.mkdir(parents=True, exist_ok=True)
    with atomic(path) as file:
        book.save(file)


def _legal(text: str) -> str:
    """XML has no control characters, and no stray bytes of a file's name."""
    return re.sub("[\x00-\x1f\ud800-\udfff]", "?", text)
