"""Times the published run of temporal ensembling, or its first epochs.

Arguments: the most seconds of epochs to time, and any folder of IDX files.
"""

import sys
import tempfile
import time
from functools import partial
from pathlib import Path
from typing import Any
from unittest import mock

from fuzzykernels.train import run, train
from tools.gpu_check.goals import ENSEMBLING_CHECK, ENSEMBLING_EPOCHS, extrapolate
from tools.gpu_check.workers import digits
from tools.gpu_check.workers.common import DEVICE, REHEARSAL, journal, run_checks

_LABELS = 100


class _TimeIsUp(Exception):
    pass


def _train(seconds: float, given: str | None) -> dict[str, Any]:
    epochs, ends = ENSEMBLING_EPOCHS, list[float]()
    facts = {"epochs": epochs, "data": given}
    settings: dict[str, Any] = {"epochs": epochs, "labeled": _LABELS, "device": str(DEVICE)}

    def after_epoch(row: dict[str, Any]) -> None:
        ends.append(time.perf_counter() - started)
        if 1 < len(ends) < epochs:
            # At once, so that a run that is stopped has a figure too.
            journal().record(ENSEMBLING_CHECK, "passed", data=facts | extrapolate(ends))
            if REHEARSAL or ends[-1] - ends[0] > seconds:
                raise _TimeIsUp

    with tempfile.TemporaryDirectory(dir=".") as folder:
        data, out = given or digits.generate(Path(folder, "generated")), f"{folder}/run"
        started = time.perf_counter()
        try:
            with mock.patch.object(run.Progress, "record", staticmethod(after_epoch)):
                metrics = train("temporal-ensembling", data, out, preset="paper", **settings)
        except _TimeIsUp:
            return facts | extrapolate(ends)
    return metrics | facts | {"timed_epochs": epochs}


def main(seconds: str, given: str | None = None) -> None:
    run_checks({ENSEMBLING_CHECK: partial(_train, float(seconds), given)})


if __name__ == "__main__":
    main(*sys.argv[1:])
