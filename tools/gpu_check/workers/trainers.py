"""The steps that train. Arguments: the step, then those of its function here."""

import struct
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np

from fuzzykernels.train import train
from tools.gpu_check.goals import verdict
from tools.gpu_check.steps import BACKENDS
from tools.gpu_check.workers.common import DEVICE, REHEARSAL, Checks, run_checks, serving

_SYN_CE = "syn-ce-fuzzy"
# In percent, on SYN-CE. On the CPU, both methods pass it after one epoch.
_LEAST_ACCURACY = 60
_FOC_MACRO_F1 = 90
# Temporal ensembling on MNIST, as published, on an H100.
_ENSEMBLING_EPOCHS, _ENSEMBLING_LABELS, _ENSEMBLING_SECONDS = 300, 100, 60


def _train(method: str, data: str | Path, backend: str, **settings: Any) -> dict[str, Any]:
    """The backend is named, since ``auto`` would pass over a broken one."""
    settings |= {"backend": serving(backend), "device": str(DEVICE)}
    with tempfile.TemporaryDirectory(dir=".") as folder:
        metrics = train(method, data, f"{folder}/run", **settings)
    if data == _SYN_CE and not REHEARSAL and not metrics["accuracy"] >= _LEAST_ACCURACY:
        raise RuntimeError(f"the accuracy is below {_LEAST_ACCURACY}%: {metrics}")
    return {name: metrics.get(name) for name in ("backend", "seconds", "accuracy", "macro_f1")}


def _generated_digits() -> Path:
    """IDX files of MNIST's size: ten patterns under noise, which time a trainer but score none."""
    (folder := Path("generated-digits")).mkdir(exist_ok=True)
    random = np.random.default_rng(0)
    patterns = random.integers(0, 128, (10, 7, 7), np.uint8).repeat(4, 1).repeat(4, 2)
    counts = {"train": 700, "t10k": 100} if REHEARSAL else {"train": 60_000, "t10k": 10_000}
    for prefix, count in counts.items():
        labels = (np.arange(count) % 10).astype(np.uint8)
        images = patterns[labels] + random.integers(0, 128, (count, 28, 28), np.uint8)
        for kind, array in (("images", images), ("labels", labels)):
            header = struct.pack(f">{1 + array.ndim}I", 0x800 + array.ndim, *array.shape)
            path = folder / f"{prefix}-{kind}-idx{array.ndim}-ubyte"
            path.write_bytes(header + array.tobytes())
    return folder


def foc(backend: str, images: str, backbone: str) -> Checks:
    """A whole run with the default settings. An empty ``images`` is SYN-CE."""

    def run() -> dict[str, Any]:
        settings: dict[str, Any] = {"backbone": backbone} if backbone else {}
        settings |= {"epochs": 1, "steps": 2} if REHEARSAL else {}
        row = _train("foc", images or _SYN_CE, backend, **settings)
        is_met = None if REHEARSAL or row["macro_f1"] is None else row["macro_f1"] >= _FOC_MACRO_F1
        return {"data": images or _SYN_CE, **row, f"macro_f1 ≥ {_FOC_MACRO_F1}": verdict(is_met)}

    return {f"foc on {backend}": run}


def training(backend: str) -> Checks:
    """A short run of temporal ensembling."""
    run = partial(_train, "temporal-ensembling", _SYN_CE, backend, epochs=1 if REHEARSAL else 3)
    return {f"temporal-ensembling on {backend}": run}


def extrapolate(ends: Sequence[float]) -> float:
    """The ensembling run's seconds, from the times at which two or more of its epochs ended.

    The first epoch also reads the data and captures the graph, so it counts only once.
    """
    return ends[0] + (ends[-1] - ends[0]) / (len(ends) - 1) * (_ENSEMBLING_EPOCHS - 1)


class _TimeIsUp(Exception):
    pass


def ensembling(seconds: str, given: str | None = None) -> Checks:
    """Times the published run on each backend, or ``seconds`` of it after its first epoch."""

    def run(backend: str) -> dict[str, Any]:
        data, ends, started = given or _generated_digits(), list[float](), time.perf_counter()

        def after_epoch(*_: object) -> None:
            ends.append(time.perf_counter() - started)
            is_enough = REHEARSAL or ends[-1] - ends[0] > float(seconds)
            if 1 < len(ends) < _ENSEMBLING_EPOCHS and is_enough:
                raise _TimeIsUp

        settings = {"preset": "paper", "epochs": _ENSEMBLING_EPOCHS, "labeled": _ENSEMBLING_LABELS}
        try:
            with mock.patch("fuzzykernels.progress.Progress.record", after_epoch):
                whole = _train("temporal-ensembling", data, backend, **settings)
            row = {"seconds": whole["seconds"], "accuracy": given and whole["accuracy"]}
        except _TimeIsUp:
            note = f"from {len(ends)} epochs, without the scoring"
            row = {"seconds": extrapolate(ends), "EXTRAPOLATED": note}
        is_met = None if REHEARSAL else row["seconds"] <= _ENSEMBLING_SECONDS
        name = given or "generated images, NOT MNIST"
        return {"data": name, **row, f"seconds ≤ {_ENSEMBLING_SECONDS}": verdict(is_met)}

    return {f"temporal-ensembling on {backend}": partial(run, backend) for backend in BACKENDS}


def whole_steps() -> Checks:
    """Whole training steps beside the plain trainer's."""
    from fuzzykernels.bench.training.compare import compare_steps
    from fuzzykernels.bench.training.recipes import RECIPES

    def run(recipe: str) -> dict[str, Any]:
        row = compare_steps(recipe, DEVICE, REHEARSAL)
        figures = {"precision": row["precision"]}
        for name, timing in row["contenders"].items():
            figures |= {f"{name}, µs": timing["median_us"], f"{name}, shares": timing["shares"]}
        return figures

    return {recipe: partial(run, recipe) for recipe in RECIPES}


def studies(*idx_folders: str) -> Checks:
    """Every study at full size, from where it last stopped."""
    from fuzzykernels.studies import study
    from fuzzykernels.studies.plans import STUDY_NAMES

    def run(name: str) -> str:
        options: dict[str, Any] = {"device": str(DEVICE)}
        if name in ("epochs", "labels", "seed-images"):
            options["data"] = list(idx_folders) or [_generated_digits()]
        if REHEARSAL:
            options |= {"size": "reduced", "epochs": 1, "steps": 1, "seeds": [0]}
            options |= {"methods": ["supervised"]} if name == "compare" else {}
        return study(name, "rehearsed-studies" if REHEARSAL else "studies", **options)

    # One of each kind is rehearsed, as all of them take minutes on a CPU.
    names = ("epochs", "compare") if REHEARSAL else STUDY_NAMES
    return {name: partial(run, name) for name in names}


_STEPS: dict[str, Callable[..., Checks]] = {
    "foc": foc,
    "training": training,
    "ensembling": ensembling,
    "whole-steps": whole_steps,
    "studies": studies,
}

if __name__ == "__main__":
    run_checks(_STEPS[sys.argv[1]](*sys.argv[2:]))
