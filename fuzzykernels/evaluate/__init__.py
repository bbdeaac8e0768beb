"""Studies: sets of training runs and their tables. ``study`` is the one public name."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from fuzzykernels.errors import UserError
from fuzzykernels.evaluate.foc_studies import STUDIES
from fuzzykernels.train import train

__all__ = ["study"]


def study(
    name: str,
    out: str | Path,
    *,
    data: str | Path | None = None,
    seeds: Sequence[int] = (0, 1, 2),
    **settings: Any,
) -> str:
    """Train every run of a study into ``out``, write its tables there, and return the Markdown one.

    Finished runs are skipped and unfinished ones resumed. ``settings`` go to every run, as in
    ``train``. ``data`` is for the studies that take any data set.
    """
    if name not in STUDIES:
        raise UserError(f"{name!r} is not a study; choose from {', '.join(STUDIES)}")
    if not seeds:
        raise UserError("a study needs at least one seed")
    folder, plan = Path(out).expanduser(), STUDIES[name](data)
    results: list[list[dict[str, Any]]] = []
    for arm in plan.arms:
        given = settings | arm.settings
        results.append([])
        for seed in seeds:
            run, given["seed"] = folder / "runs" / f"{arm.folder}-seed-{seed}", seed
            results[-1].append(train(arm.method, arm.data, run, resume=True, **given))
    from fuzzykernels.evaluate.tables import write_tables  # It needs the extra that `train` checks.

    return write_tables(plan, seeds, results, folder)
