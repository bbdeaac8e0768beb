"""The runs of the Fuzzy Overclustering paper's studies (Schmarje et al., 2021)."""

from pathlib import Path
from typing import Any

from fuzzykernels.errors import UserError
from fuzzykernels.studies.plans import Arm, Plan, Request, slug
from fuzzykernels.studies.published import syn_ce_f1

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
