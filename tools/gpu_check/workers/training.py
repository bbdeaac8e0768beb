"""Trains both methods briefly. Argument: the backend."""

import sys
import tempfile
from functools import partial
from typing import Any

from fuzzykernels.train import train
from tools.gpu_check.workers.common import DEVICE, REHEARSAL, run_checks, serving

_EPOCHS = {"foc": 10, "temporal-ensembling": 3}
# In percent. On the CPU, both methods pass it after one epoch.
_LEAST_ACCURACY = 60


def _train(method: str, backend: str) -> dict[str, Any]:
    settings: dict[str, Any] = {"backend": backend, "device": str(DEVICE)}
    settings["epochs"] = 1 if REHEARSAL else _EPOCHS[method]
    with tempfile.TemporaryDirectory(dir=".") as folder:
        metrics = train(method, "syn-ce-fuzzy", f"{folder}/run", **settings)
    if not REHEARSAL and not metrics["accuracy"] >= _LEAST_ACCURACY:
        raise RuntimeError(f"the accuracy is below {_LEAST_ACCURACY}%: {metrics}")
    return metrics


def main(backend: str) -> None:
    run_checks(
        {f"{method} on {backend}": partial(_train, method, serving(backend)) for method in _EPOCHS}
    )


if __name__ == "__main__":
    main(*sys.argv[1:])
