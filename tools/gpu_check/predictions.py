"""The times that ``tools.gpu_model`` has calculated, to show beside the measured ones."""

import json
from typing import Any

from tools.gpu_model import sources

PATH = sources.ROOT / "benchmarks" / "gpu-model.json"
_FORMAT = 1
_KEPT = ("loss", "shape", "backend", "predicted_us")


def read() -> dict[str, Any] | None:
    """The predictions for the benchmarks' type, or None if there are none that can be read."""
    try:
        stored = json.loads(PATH.read_text("utf-8"))
        if stored["format"] != _FORMAT:
            return None
        results = [each for each in stored["results"] if each["dtype"] == "float32"]
        return {
            "for_these_kernels": stored["sources"] == sources.digest(),
            "calculated": [{key: each[key] for key in _KEPT} for each in results],
        }
    except (OSError, ValueError, KeyError, TypeError):  # No reason to lose the measurements.
        return None
