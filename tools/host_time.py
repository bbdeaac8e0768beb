"""Times the host's side of each loss on both GPU backends, with launches that do nothing.

It needs no GPU. With the calculated device times, that gives the table for ``backend="auto"``,
which is written unless a GPU has measured one.
"""

import json
import os
from pathlib import Path
from typing import Any
from unittest import mock

import torch

from fuzzykernels import machine
from fuzzykernels.backends import gpu
from fuzzykernels.bench.cases import LOSSES, Case
from fuzzykernels.bench.timing import empty_step, interleaved
from fuzzykernels.losses.dispatch import Loss
from tools.gpu_check import preferences
from tools.gpu_model.recording import idle_cuda, idle_triton
from tools.gpu_model.sources import ROOT

_SECONDS, _CPU = 2, torch.device("cpu")


def _measure() -> dict[str, dict[str, float]]:
    """Forward + backward in µs, at small shapes: a GPU's allocator takes as long for any size."""
    times = {}
    # A GPU's values are checked only once.
    with (
        idle_cuda(records=False),
        idle_triton(),
        mock.patch.object(Loss, "check_values", lambda *_: None),
    ):
        for name, loss in LOSSES.items():
            if "-" not in name:
                case = Case(name, loss.small_shape, _CPU)
                steps = {backend: case.fused(backend) for backend in gpu.NAMES}
                timings = interleaved(steps | {"empty": empty_step(_CPU)}, _CPU, _SECONDS)
                times[name] = {each: round(timing.median, 1) for each, timing in timings.items()}
                print(name, times[name])
    return times


def _as_benchmarks(host: dict[str, dict[str, float]]) -> list[dict[str, Any]]:
    """A graph's replay takes the device's time, and an eager call the host's as well."""
    calculated = json.loads((ROOT / "benchmarks" / "gpu-model.json").read_text("utf-8"))
    rows: dict[object, dict[str, Any]] = {}
    for result in calculated["results"]:
        loss, backend, device = result["loss"], result["backend"], result["predicted_us"]
        row = rows.setdefault(
            (loss, *result["shape"], result["dtype"]), result | {"contenders": {}}
        )
        row["contenders"][backend] = {"median_us": device + host[loss.partition("-")[0]][backend]}
        row["contenders"][f"{backend}, graph replay"] = {"median_us": device}
    return list(rows.values())


def main() -> None:
    os.environ.pop("TRITON_INTERPRET", None)
    host = _measure()
    stored = {"format": 1, "machine": machine.describe(_CPU), "results": host}
    (ROOT / "benchmarks" / "host-time.json").write_text(
        json.dumps(stored, indent=1) + "\n", "utf-8"
    )
    if gpu.PREFERENCES["measured_on"] is None:
        table = json.dumps(preferences.derive(_as_benchmarks(host), None), indent=2)
        Path(gpu.__file__).with_name("preferences.json").write_text(table + "\n", "utf-8")


if __name__ == "__main__":
    main()
