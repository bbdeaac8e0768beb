"""The runs of the two papers' studies: Schmarje et al. (2021), and Vohra and Ravikiran (2020)."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

from fuzzykernels.data.packages import require
from fuzzykernels.errors import UserError
from fuzzykernels.studies.plans import Arm, Plan, Request, by_name, slug
from fuzzykernels.studies.published import DRAW_EPOCHS, DRAW_LABELS, ENSEMBLING_DATA, syn_ce_f1

_REDUCED_EPOCHS = 5
_REMOVED: dict[str, dict[str, Any]] = {
    "All parts": {},
    "No warm-up": {"warm_up": False},
    "No mutual information": {"mutual_information": False},
    "No inverse cross-entropy": {"inverse_cross_entropy": False},
}


def syn_ce(request: Request) -> Plan:
    """Both variants on the three subsets."""
    if request.data:
        raise UserError("the study syn-ce generates its own data; drop --data")
    arms = [
        _arm(request, f"{title}, {subset}", title.lower(), f"syn-ce-{subset.lower()}", {})
        for title in ("FOC-Light", "FOC")
        for subset in ("Ideal", "Real", "Fuzzy")
    ]
    if not (request.reduced or request.labeled):
        arms = [arm._replace(published=syn_ce_f1(arm.method, arm.data)) for arm in arms]
    remark = "The paper's images and networks are not these, so compare with care."
    return _plan(request, arms, remark)


def ablation(request: Request) -> Plan:
    """FOC with each part removed in turn."""
    data, changes = request.single("data"), dict(_REMOVED)
    if data is None or not Path(data).is_dir():
        changes["Fuzzy labels in training"] = {"fuzzy_labels": True}
    else:
        changes["No neighbours"] = {"neighbours": 0}
        changes["No propagated labels"] = {"propagation_weight": 0}
        changes["No spectral clusters"] = {"spectral_weight": 0}
        changes["Small CNN, not pretrained"] = {"backbone": "small-cnn", "pretrained": False}
    arms = [
        _arm(request, title, "foc", data or "syn-ce-fuzzy", {"warm_up": True} | change)
        for title, change in changes.items()
    ]
    return _plan(request, arms, "Each row differs from the first in one part.")


def _arm(request: Request, title: str, method: str, data: str | Path, own: dict[str, Any]) -> Arm:
    epochs = request.single("epochs")
    if epochs is None and request.reduced:
        epochs = _REDUCED_EPOCHS
    settings = request.settings | {"epochs": epochs, "labeled": request.single("labeled")} | own
    return Arm(title, slug(title) + "-reduced" * request.reduced, method, data, settings)


def _plan(request: Request, arms: list[Arm], remark: str) -> Plan:
    if request.reduced:
        epochs = arms[0].settings["epochs"]
        remark += f"\n**Reduced size:** the main phase of every run has {epochs} epochs."
    seeds = request.seeds or ((0,) if request.reduced else (0, 1, 2))
    return Plan(arms, seeds, remark, keeps_stored_settings=True)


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
