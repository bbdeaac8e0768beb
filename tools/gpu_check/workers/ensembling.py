"""Times the published run of temporal ensembling. Argument, if any: a folder of IDX files."""

import sys
import tempfile
from functools import partial
from pathlib import Path
from typing import Any

from fuzzykernels.train import train
from tools.gpu_check.goals import ENSEMBLING_EPOCHS
from tools.gpu_check.workers import digits
from tools.gpu_check.workers.common import DEVICE, REHEARSAL, run_checks

_LABELS = 100


def _train(given: str | None) -> dict[str, Any]:
    epochs = 2 if REHEARSAL else ENSEMBLING_EPOCHS
    settings: dict[str, Any] = {"epochs": epochs, "labeled": _LABELS, "device": str(DEVICE)}
    with tempfile.TemporaryDirectory(dir=".") as folder:
        data = given or digits.generate(Path(folder, "generated"))
        metrics = train("temporal-ensembling", data, f"{folder}/run", preset="paper", **settings)
    return metrics | {"epochs": epochs, "data": given}


def main(given: str | None = None) -> None:
    run_checks({"temporal-ensembling": partial(_train, given)})


if __name__ == "__main__":
    main(*sys.argv[1:2])
