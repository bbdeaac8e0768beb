"""The studies of the Fuzzy Overclustering paper (Schmarje et al., 2021)."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from fuzzykernels.errors import UserError
from fuzzykernels.evaluate.plans import Arm, Plan

# Table 3 of the paper: macro-F1 on the Ideal, Real and Fuzzy subsets.
_PUBLISHED = {
    ("FOC-Light", "foc-light"): (97.46, 78.77, 94.29),
    ("FOC", "foc"): (97.72, 83.86, 94.15),
}
_REMOVED: dict[str, dict[str, Any]] = {
    "All parts": {},
    "No warm-up": {"warm_up": False},
    "No mutual information": {"mutual_information": False},
    "No inverse cross-entropy": {"inverse_cross_entropy": False},
}


def _syn_ce(data: str | Path | None) -> Plan:
    if data is not None:
        raise UserError("the study syn-ce generates its own data; drop --data")
    arms = [
        Arm(f"{title}, {subset}", method, f"syn-ce-{subset.lower()}", {}, figure)
        for (title, method), figures in _PUBLISHED.items()
        for subset, figure in zip(("Ideal", "Real", "Fuzzy"), figures, strict=True)
    ]
    return Plan(arms, "The paper's images and networks are not these, so compare with care.")


def _ablation(data: str | Path | None) -> Plan:
    changes = dict(_REMOVED)
    if data is None or not Path(data).expanduser().is_dir():
        changes["Fuzzy labels in training"] = {"fuzzy_labels": True}
    else:
        changes["No neighbours"] = {"neighbours": 0}
        changes["Small CNN, not pretrained"] = {"backbone": "small-cnn", "pretrained": False}
    arms = [
        Arm(title, "foc", data or "syn-ce-fuzzy", {"warm_up": True} | change)
        for title, change in changes.items()
    ]
    return Plan(arms, "Each row differs from the first in one part.")


STUDIES: dict[str, Callable[[str | Path | None], Plan]] = {
    "syn-ce": _syn_ce,
    "foc-ablation": _ablation,
}
