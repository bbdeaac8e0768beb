"""The files in the results folder. Each is replaced whole, so none is ever half written."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from tools.gpu_check import goals, markdown, preferences
from tools.gpu_check.runner import Result
from tools.gpu_check.steps import BENCHMARK_STEPS, ROOT
from tools.gpu_model import sources

PREDICTIONS = ROOT / "benchmarks" / "gpu-model.json"
_FORMAT = 2
_LOG_END = 3000


def _predictions() -> dict[str, Any] | None:
    """The times that ``tools.gpu_model`` has calculated, if they can be read."""
    kept = ("loss", "shape", "dtype", "backend", "predicted_us")
    try:
        stored = json.loads(PREDICTIONS.read_text("utf-8"))
        return {
            "for_these_kernels": stored["sources"] == sources.digest(),
            "calculated": [{key: each[key] for key in kept} for each in stored["results"]],
        }
    except (OSError, ValueError, KeyError, TypeError):  # No reason to lose the measurements.
        return None


def _step(name: str, result: Result, rehearsal: bool) -> dict[str, Any]:
    step: dict[str, Any] = {
        "status": result.status,
        "reason": result.reason,
        "seconds": result.seconds,
        "passed": len(result.having("passed")),
        "failed": {check.name: check.message for check in result.having("failed")},
        "skipped": {check.name: check.message for check in result.having("skipped")},
        "unfinished": [check.name for check in result.having("unfinished")],
        "log_end": "" if result.status == "passed" else result.log[-_LOG_END:],
        "data": {check.name: check.data for check in result.checks if check.data is not None},
    }
    if name in BENCHMARK_STEPS:
        planned = goals.named((check.name for check in result.checks), rehearsal)
        step["goals"] = [goals.judge(goal, step["data"].get(goal.name)) for goal in planned]
    return step


def summarise(results: Mapping[str, Result], rehearsal: bool, seconds: float) -> dict[str, Any]:
    """What summary.json holds."""
    steps = {name: _step(name, result, rehearsal) for name, result in results.items()}
    machines = [step["data"].pop("machine", {}) for step in steps.values()]
    return {
        "format": _FORMAT,
        "rehearsal": rehearsal,
        "passed": all(result.status == "passed" for result in results.values()),
        "seconds": round(seconds, 1),
        "machine": max(machines, key=len),
        "steps": steps,
        "predictions": _predictions() if steps.keys() & BENCHMARK_STEPS else None,
    }


def _replace(path: Path, text: str) -> None:
    partial = path.with_name(path.name + ".partial")
    partial.write_text(text + "\n", encoding="utf-8")
    partial.replace(path)


def write(out: Path, results: Mapping[str, Result], rehearsal: bool, seconds: float) -> None:
    """Write the two summaries, the steps' output, and the preferences if ``kernels`` has run."""
    summary = summarise(results, rehearsal, seconds)
    _replace(out / "summary.json", json.dumps(summary, indent=1))
    _replace(out / "summary.md", markdown.page(summary))
    logs = [f"===== {name}: {result.status}\n{result.log}" for name, result in results.items()]
    _replace(out / "log.txt", "\n".join(logs))
    rows = list(summary["steps"]["kernels"]["data"].values()) if "kernels" in results else []
    model = "a rehearsal, with no GPU" if rehearsal else summary["machine"].get("model")
    if table := preferences.derive(rows, model):
        _replace(out / "preferences.json", json.dumps(table, indent=2))
    else:
        (out / "preferences.json").unlink(missing_ok=True)


def overview(out: Path) -> str:
    """The part of the written summary that fits in a terminal."""
    return markdown.overview(json.loads((out / "summary.json").read_text("utf-8")))
