"""The runs behind the three questions of Vohra and Ravikiran's study of temporal ensembling."""

from collections.abc import Sequence
from typing import NamedTuple

from fuzzykernels.data.packages import require
from fuzzykernels.studies.plans import Arm, Plan, Request, by_name
from fuzzykernels.studies.published import DRAW_EPOCHS, DRAW_LABELS, ENSEMBLING_DATA


class _Grid(NamedTuple):
    labels: Sequence[int]
    epochs: Sequence[int]
    seeds: int


_FULL = {
    "epochs": _Grid([100], [100, 300, 500], 5),
    "labels": _Grid([100, 200, 300, 400, 500], [100, 300, 500], 5),
    "seed-images": _Grid([DRAW_LABELS], [DRAW_EPOCHS], 10),
}
# Each keeps 100 epochs, the shortest length that has published figures.
_REDUCED = {
    "epochs": _Grid([100], [10, 30, 100], 2),
    "labels": _Grid([100, 300, 500], [100], 2),
    "seed-images": _Grid([DRAW_LABELS], [100], 3),
}


def plan(request: Request) -> Plan:
    """A run's folder names its data, labels and epochs and not its study, so studies share it."""
    require(f"the study {request.name}", "matplotlib")
    full = _FULL[request.name]
    grid = _REDUCED[request.name] if request.reduced else full
    labels, epochs = request.labeled or grid.labels, request.epochs or grid.epochs
    seeds = request.seeds or range(grid.seeds)
    arms = [
        Arm(
            f"{name}, {count} labels, {length} epochs",
            f"{name}-{count}-labels-{length}-epochs",
            "temporal-ensembling",
            data,
            {"preset": "paper"} | request.settings | {"labeled": count, "epochs": length},
        )
        for name, data in by_name(request.data or ENSEMBLING_DATA).items()
        for count in labels
        for length in epochs
    ]
    is_whole = {*full.labels} <= {*labels} and {*full.epochs} <= {*epochs}
    if is_whole and len(seeds) >= full.seeds:
        return Plan(arms, seeds)
    here = _Grid(labels, epochs, len(seeds))
    remark = f"**Reduced size:** {_describe(here)}. The paper has {_describe(full)}."
    return Plan(arms, seeds, remark)


def _describe(grid: _Grid) -> str:
    labels, epochs = (" / ".join(map(str, values)) for values in (grid.labels, grid.epochs))
    return f"{labels} labels, {epochs} epochs and {grid.seeds} run{'s' * (grid.seeds > 1)} of each"
