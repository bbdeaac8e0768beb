"""The runs of ``compare``: any methods on any data, with equal budgets."""

from bisect import bisect_left
from collections.abc import Callable, Sequence
from functools import cache
from pathlib import Path
from typing import Any

from fuzzykernels.errors import UserError
from fuzzykernels.studies.plans import Arm, Plan, Request, by_name
from fuzzykernels.studies.published import syn_ce_f1
from fuzzykernels.studies.runs import Library
from fuzzykernels.trainer.assemble import new_method
from fuzzykernels.trainer.methods import METHODS, OPTIONS
from fuzzykernels.trainer.settings import usual_hidden_width

_BATCH_SIZE = 130
# Epochs and steps. Every method's phases can add up to these epochs, with any backbone.
_FULL, _REDUCED = (28, 43), (14, 20)
_FULL_STEPS = _FULL[0] * _FULL[1]
_SEARCH = 30  # epochs either side of those asked for


def plan(request: Request, library: Library) -> Plan:
    """``request.epochs`` counts the epochs of all of a method's phases."""
    methods = request.methods or list(METHODS)
    if unknown := [method for method in methods if method not in METHODS]:
        raise UserError(f"{unknown[0]!r} is not a method; choose from {', '.join(METHODS)}")
    if request.settings.get("preset", "default") != "default":
        raise UserError("compare gives every method the same network and budget; drop the preset")
    epochs, steps = _REDUCED if request.reduced else _FULL
    if request.epochs:
        epochs = request.single("epochs")
    labeled = request.single("labeled")
    shared = {"batch_size": _BATCH_SIZE, "steps": steps} | request.settings
    shared |= {"epochs": epochs, "labeled": labeled}

    arms, remarks = [], []
    for name, data in by_name(request.data or ["syn-ce-fuzzy"]).items():
        total, settings = _equal_budgets(data, methods, shared, library)
        if total != epochs:
            remarks.append(f"The methods cannot all take {epochs} epochs, so they take {total}.")
        if is_short := total * shared["steps"] < _FULL_STEPS:
            remarks.append(f"**Reduced size:** a full run takes {_FULL_STEPS:,} steps.")
        budget = f"{labeled or 'all'}-labels-{total}x{shared['steps']}-steps"
        for method in methods:
            folder = f"{name}-{method}-{budget}"
            published = None if is_short or labeled else syn_ce_f1(method, data)
            arms.append(Arm(method, folder, method, data, settings[method], published))
    seeds = request.seeds or ((0,) if request.reduced else (0, 1, 2))
    return Plan(arms, seeds, "\n".join(dict.fromkeys(remarks)))


def _equal_budgets(
    data: str | Path, methods: Sequence[str], shared: dict[str, Any], library: Library
) -> tuple[int, dict[str, dict[str, Any]]]:
    """The nearest total of epochs that every method can meet, and the settings that meet it."""

    def given(method: str) -> dict[str, Any]:
        return {
            name: shared[name]
            for name in shared
            if name not in OPTIONS or METHODS[method].reads(name)
        }

    first = given(methods[0]) | {"method": methods[0]}
    images = library.load(data, library.request(data, first))
    usual = library.complete(data, first, images)
    network: dict[str, Any] = {
        "backbone": usual.backbone,
        "hidden_width": usual_hidden_width(vars(usual), None),
    }
    shared = network | shared

    @cache
    def length(method: str, epochs: int) -> int:
        asked = given(method) | {"method": method, "epochs": epochs}
        phases = new_method(images, library.complete(data, asked, images)).phases()
        return sum(phase.epochs for phase in phases)

    wanted: int = shared["epochs"]
    totals = range(max(1, wanted - _SEARCH), wanted + _SEARCH)
    for total in sorted(totals, key=lambda total: abs(total - wanted)):
        epochs = {method: _main_epochs(length, method, total) for method in methods}
        if all(length(method, epochs[method]) == total for method in methods):
            return total, {method: given(method) | {"epochs": epochs[method]} for method in epochs}
    raise UserError(f"the methods' phases add up to no common length near --epochs {wanted}")


def _main_epochs(length: Callable[[str, int], int], method: str, total: int) -> int:
    """The shortest main phase that gives a run at least ``total`` epochs."""
    return 1 + bisect_left(range(1, total), total, key=lambda epochs: length(method, epochs))
