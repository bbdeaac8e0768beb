"""From a data set to a file of the images to label."""

from pathlib import Path
from typing import Any

from fuzzykernels import machine
from fuzzykernels.data import sources
from fuzzykernels.errors import UserError
from fuzzykernels.train import assemble
from fuzzykernels.train.config import recipes
from fuzzykernels.train.config.settings import parse_settings, plain
from fuzzykernels.train.progress import Progress
from fuzzykernels.train.runs import formats as files
from fuzzykernels.train.selection.typical import check_budget


def select_images(
    data: str | Path, budget: int, out: Path | None, given: dict[str, Any]
) -> list[str]:
    """The work of ``fuzzykernels.train.select``."""
    if out is not None and out.exists():
        raise UserError(f"{out} exists, and may hold labels; choose another --out")
    check_budget(budget)
    settings, progress = parse_settings(plain(given) | {"method": "supervised"}), Progress()
    machine.choose_device(settings.device)
    images, rows = sources.read_without_labels(data, settings, progress.note)
    settings = recipes.complete(settings, sources.identify(data), images)
    chosen = assemble.selector(images, settings, progress).choose(rows, budget, settings.seed)
    names = [images.names[row] for row in chosen.tolist()]
    if out is not None:
        out.parent.mkdir(parents=True, exist_ok=True)
        files.write_csv(out, ["image", "label"], ([name, ""] for name in names))
    return names
