"""The files in the results folder. Each is replaced whole, so none is ever half written."""

import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from tools.gpu_check import goals, markdown, predictions, preferences
from tools.gpu_check.runner import Result

_FORMAT = 1
_LOG_END = 3000


def _data(results: Mapping[str, Result], step: str) -> dict[str, Any]:
    checks = results[step].checks if step in results else ()
    return {check.name: check.data for check in checks if check.data is not None}


def _step(result: Result) -> dict[str, Any]:
    return {
        "status": result.status,
        "reason": result.reason,
        "seconds": result.seconds,
        "passed": len(result.having("passed")),
        "failed": {check.name: check.message for check in result.having("failed")},
        "skipped": {check.name: check.message for check in result.having("skipped")},
        "unfinished": [check.name for check in result.having("unfinished")],
        "log_end": "" if result.status == "passed" else result.log[-_LOG_END:],
    }


def summarise(
    results: Mapping[str, Result], left_out: Sequence[str], rehearsal: bool, seconds: float
) -> dict[str, Any]:
    """What summary.json holds."""
    # Where a case was timed twice, the timing that was interleaved with its peers' counts.
    rows = _data(results, "kernels") | _data(results, "benchmarks")
    machine = rows.pop("machine", None) or _data(results, "doctor").get("machine", {})
    timings = [results[step] for step in ("kernels", "benchmarks") if step in results]
    planned = {check.name for result in timings for check in result.checks}
    timed = _data(results, "ensembling").get(goals.ENSEMBLING_CHECK)
    foc = _data(results, "foc").get("foc")
    return {
        "format": _FORMAT,
        "rehearsal": rehearsal,
        "passed": all(result.status == "passed" for result in results.values()),
        "seconds": round(seconds, 1),
        "machine": machine,
        "steps": {name: _step(result) for name, result in results.items()},
        "left_out": list(left_out),
        "goals": [
            goals.judge(goal, rows.get(goal.name))
            for goal in (goals.REHEARSED_GOALS if rehearsal else goals.GOALS)
            if goal.name in planned
        ],
        "benchmarks": list(rows.values()),
        "predictions": predictions.read(),
        "foc": foc and goals.judge_foc(foc, rehearsal),
        "training": _data(results, "training"),
        "ensembling": timed and goals.judge_ensembling(timed, rehearsal),
        "whole_steps": list(_data(results, "whole-steps").values()),
        "studies": _data(results, "studies"),
    }


def _replace(path: Path, text: str) -> None:
    partial = path.with_name(path.name + ".partial")
    partial.write_text(text + "\n", encoding="utf-8")
    partial.replace(path)


def write(
    out: Path,
    results: Mapping[str, Result],
    left_out: Sequence[str],
    rehearsal: bool,
    seconds: float,
) -> None:
    """Write the two summaries, the steps' output, and the preferences if there are timings."""
    summary = summarise(results, left_out, rehearsal, seconds)
    _replace(out / "summary.json", json.dumps(summary, indent=1))
    _replace(out / "summary.md", markdown.page(summary))
    logs = [f"===== {name}: {result.status}\n{result.log}" for name, result in results.items()]
    _replace(out / "log.txt", "\n".join(logs))
    model = "a rehearsal, with no GPU" if rehearsal else summary["machine"].get("model")
    if table := preferences.derive(summary["benchmarks"], model):
        _replace(out / "preferences.json", json.dumps(table, indent=2))
    else:
        (out / "preferences.json").unlink(missing_ok=True)


def overview(out: Path) -> str:
    """The part of the written summary that fits in a terminal."""
    return markdown.overview(json.loads((out / "summary.json").read_text("utf-8")))
