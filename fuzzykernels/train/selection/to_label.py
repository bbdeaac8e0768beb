"""The ``select`` command: a file of the images to label."""

from pathlib import Path
from typing import Any

from fuzzykernels import machine
from fuzzykernels.data import sources
from fuzzykernels.errors import UserError
from fuzzykernels.tables import write_csv
from fuzzykernels.train.config import recipes
from fuzzykernels.train.config.request import Request, as_stored
from fuzzykernels.train.config.settings import Recipe
from fuzzykernels.train.progress import Progress
from fuzzykernels.train.selection.typical import check_budget, typical_rows


def select_images(
    data: str | Path, budget: int, out: Path | None, given: dict[str, Any]
) -> list[str]:
    """The work of ``fuzzykernels.train.select``."""
    if out is not None and out.exists():
        raise UserError(f"{out} exists, and may hold labels; choose another --out")
    check_budget(budget)
    source, progress = sources.identify(data), Progress()
    request = recipes.with_image_size(Request.of(Recipe, as_stored(given)), source)
    machine.choose_device(request.device)
    images, rows = sources.read_without_labels(data, request, progress.note)
    chosen = typical_rows(images, rows, budget, request, source, progress)
    names = [images.names[row] for row in chosen.tolist()]
    if out is not None:
        write_csv(out, ["image", "label"], ([name, ""] for name in names))
    return names
