"""The summary as a page to read."""

from collections.abc import Iterable, Sequence
from typing import Any

from tools.gpu_check.goals import AGAINST_COPY
from tools.gpu_check.preferences import microseconds, preferred
from tools.gpu_check.steps import BACKENDS

_FAILURES_NAMED, _FAILURES_QUOTED = 40, 5
_REHEARSAL = (
    "**A rehearsal on the CPU, which says nothing about a GPU.** The `cpu` backend stands in for "
    "`cuda`. `triton` is interpreted, or in benchmarks the reference. No sanitizer runs."
)
_PREDICTION = "The calculated ones predict an H100's replay from the machine code."
_NO_PREDICTION = "There is no prediction, as benchmarks/gpu-model.json is missing or unreadable."


def _table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    lines = [header, ["---"] * len(header), *rows]
    return "\n".join("| " + " | ".join(map(str, line)) + " |" for line in lines)


def _steps(summary: dict[str, Any]) -> str:
    rows = [
        [
            name,
            ": ".join(filter(None, [step["status"], step["reason"]])),
            f"{step['seconds']:.0f}",
            step["passed"],
            *(len(step[outcome]) for outcome in ("failed", "skipped", "unfinished")),
        ]
        for name, step in summary["steps"].items()
    ]
    rows += [[name, "not chosen", *[""] * 5] for name in summary["left_out"]]
    return _table(["Step", "Result", "Seconds", "Passed", "Failed", "Skipped", "Unfinished"], rows)


def _goal(goal: dict[str, Any]) -> list[str]:
    form = "{:.0%} of a copy" if goal["against"] == AGAINST_COPY else "{:.2f}× compile"
    cells = [goal["case"], form.format(goal["goal"])]
    for each in (goal, goal["graph_replay"]):
        is_measured = each["reached"] is not None
        reached = f"{form.format(each['reached'])}, {each['backend']}" if is_measured else ""
        cells += [reached, each["verdict"]]
    return cells


def _kernels(rows: list[dict[str, Any]], predictions: dict[str, Any] | None) -> list[str]:
    predicted = {
        (each["loss"], *each["shape"], each["backend"]): each["predicted_us"]
        for each in (predictions["calculated"] if predictions else ())
    }
    lines = []
    for row in sorted(rows, key=lambda row: row["loss"]):
        times: list[float | None] = []
        for backend in BACKENDS:
            times += [microseconds(row, backend), microseconds(row, backend, replayed=True)]
            times.append(predicted.get((row["loss"], *row["shape"], backend)))
        cells = ["" if time is None else f"{time:,.1f}" for time in times]
        lines.append([row["loss"], "×".join(map(str, row["shape"])), *cells, preferred(row) or ""])
    note = _NO_PREDICTION if predictions is None else _PREDICTION
    if predictions and not predictions["for_these_kernels"]:
        note += " **The prediction is for older kernels.**"
    kinds = [
        f"{backend} {kind}" for backend in BACKENDS for kind in ("wall", "replay", "calculated")
    ]
    return [
        "## Kernel times",
        f"Forward + backward in µs. Wall and graph replay times are measured. {note}",
        _table(["Loss", "Shape", *kinds, "auto"], lines),
    ]


def _foc(run: dict[str, Any]) -> list[str]:
    header = ["Data", "Backend", "Seconds, on a shared machine", "Macro-F1", "Target", "Result"]
    score = "" if run.get("macro_f1") is None else f"{run['macro_f1']:.1f}"
    data = run["data"] or "SYN-CE Fuzzy, generated"
    row = [data, run["backend"], f"{run['seconds']:.0f}", score, run["goal"], run["verdict"]]
    return ["## A whole run of FOC", _table(header, [row])]


def _ensembling(run: dict[str, Any]) -> list[str]:
    header = ["Data", "Epochs", "Accuracy", "Seconds", "Target on an H100", "Result"]
    epochs, seconds, verdict = run["epochs"], f"{run['seconds']:.1f}", run["verdict"]
    is_whole = run["timed_epochs"] == epochs
    accuracy = f"{run['accuracy']:.1f}" if is_whole and run["data"] else ""
    if not is_whole:
        seconds += f", EXTRAPOLATED from {run['timed_epochs']} epochs, without the scoring"
    row = [run["data"] or "generated images, NOT MNIST", epochs, accuracy, seconds, run["goal"]]
    return ["## Temporal ensembling", _table(header, [[*row, verdict]])]


def overview(summary: dict[str, Any]) -> str:
    """The verdict, the machine, the steps, the kernels' times and the targets."""
    verdict = "Every chosen step passed" if summary["passed"] else "NOT every step passed"
    parts = [
        _REHEARSAL if summary["rehearsal"] else "",
        f"{verdict}, after {summary['seconds']:.0f} s.",
        ", ".join(f"{name} {value}" for name, value in summary["machine"].items()),
        _steps(summary),
    ]
    if summary["benchmarks"]:
        parts += _kernels(summary["benchmarks"], summary["predictions"])
    if summary["goals"]:
        header = ["Forward + backward", "Target", "Wall time", "Result", "Graph replay", "Result"]
        parts += ["## Speed targets", _table(header, map(_goal, summary["goals"]))]
    if summary["foc"]:
        parts += _foc(summary["foc"])
    if summary["ensembling"]:
        parts += _ensembling(summary["ensembling"])
    return "\n\n".join(filter(None, parts))


def _benchmarks(rows: list[dict[str, Any]]) -> list[str]:
    def cell(timing: dict[str, Any] | None) -> str:
        if timing is None:
            return ""
        low, high = timing["quartiles_us"]
        return f"{timing['median_us']:,.1f} ±{(high - low) / 2:,.1f}"

    names = list(dict.fromkeys(name for row in rows for name in row["contenders"]))
    lines = [
        [row["loss"], "×".join(map(str, row["shape"]))]
        + [cell(row["contenders"].get(name)) for name in names]
        for row in sorted(rows, key=lambda row: row["loss"])
    ]
    limits = rows[0]["roofline"]
    return [
        "## Benchmarks",
        "Forward + backward in µs: the median ± half the interquartile range. "
        f"A copy moves {limits['copy_gb_per_s']:,.0f} GB/s, and an empty autograd Function takes "
        f"{limits['empty_function_us']:.0f} µs.",
        _table(["Loss", "Shape", *names], lines),
    ]


def _training(runs: dict[str, Any]) -> list[str]:
    rows = [[name, f"{run['accuracy']:.1f}", f"{run['seconds']:.0f}"] for name, run in runs.items()]
    return ["## Training", _table(["Run", "Accuracy", "Seconds, on a shared machine"], rows)]


def _whole_steps(rows: list[dict[str, Any]]) -> list[str]:
    lines = [
        [
            row["recipe"],
            row["precision"],
            *(f"{each['median_us']:,.0f}" for each in row["contenders"].values()),
        ]
        for row in rows
    ]
    return ["## Whole steps, in µs", _table(["Recipe", "Precision", *rows[0]["contenders"]], lines)]


def _trouble(name: str, step: dict[str, Any]) -> list[str]:
    parts = [f"## {name}: {step['status']}"]
    for check, message in list(step["failed"].items())[:_FAILURES_QUOTED]:
        parts += [f"`{check}`", f"```\n{message}\n```"]
    others = [f"- failed: `{check}`" for check in list(step["failed"])[_FAILURES_QUOTED:]]
    others += [f"- unfinished: `{check}`" for check in step["unfinished"]]
    if len(others) > _FAILURES_NAMED:
        others[_FAILURES_NAMED:] = [f"- {len(others) - _FAILURES_NAMED} more, in summary.json"]
    parts.append("\n".join(others))
    if step["log_end"] and not step["failed"]:
        parts += ["The end of its output in log.txt:", f"```\n{step['log_end']}\n```"]
    return parts


def page(summary: dict[str, Any]) -> str:
    """What summary.md holds."""
    parts = ["# GPU check", overview(summary)]
    if summary["benchmarks"]:
        parts += _benchmarks(summary["benchmarks"])
    if summary["training"]:
        parts += _training(summary["training"])
    if summary["whole_steps"]:
        parts += _whole_steps(summary["whole_steps"])
    parts += summary["studies"].values()
    for name, step in summary["steps"].items():
        if step["status"] != "passed" and (step["log_end"] or step["failed"] or step["unfinished"]):
            parts += _trouble(name, step)
    return "\n\n".join(filter(None, parts))
