"""A whole run of ``fuzzykernels train foc``. Argument, if any: a folder of images."""

import sys
import tempfile
from functools import partial
from typing import Any

from fuzzykernels.train import train
from tools.gpu_check.workers.common import DEVICE, REHEARSAL, run_checks


def _train(given: str | None) -> dict[str, Any]:
    settings: dict[str, Any] = {"epochs": 1, "steps": 2} if REHEARSAL else {}
    with tempfile.TemporaryDirectory(dir=".") as folder:
        data = given or "syn-ce-fuzzy"
        metrics = train("foc", data, f"{folder}/run", device=str(DEVICE), **settings)
    return metrics | {"data": given}


def main(given: str | None = None) -> None:
    run_checks({"foc": partial(_train, given)})


if __name__ == "__main__":
    main(*sys.argv[1:])
