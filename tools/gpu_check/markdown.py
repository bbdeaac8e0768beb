"""The summary as a page to read."""

from collections.abc import Iterable, Sequence
from typing import Any

from tools.gpu_check.goals import AGAINST_COPY

_FAILURES_NAMED, _FAILURES_QUOTED = 40, 5
_REHEARSAL = (
    "**A rehearsal on the CPU, which says nothing about a GPU.** The `cpu` backend stands in for "
    "`cuda`. `triton` is interpreted, or in benchmarks the reference. No sanitizer runs."
)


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
    reached = "" if goal["reached"] is None else f"{form.format(goal['reached'])}"
    return [
        goal["case"],
        form.format(goal["goal"]),
        reached,
        goal["backend"] or "",
        goal["verdict"],
    ]


def _ensembling(run: dict[str, Any]) -> list[str]:
    header = ["Data", "Epochs", "Accuracy", "Seconds", "Target on an H100", "Result"]
    data, accuracy = run["data"], f"{run['accuracy']:.1f}"
    if data is None:
        data, accuracy = "generated images, NOT MNIST", ""
    row = [data, run["epochs"], accuracy, f"{run['seconds']:.1f}", run["goal"], run["verdict"]]
    return ["## Temporal ensembling", _table(header, [row])]


def overview(summary: dict[str, Any]) -> str:
    """The verdict, the machine, the steps and the speed targets."""
    verdict = "Every chosen step passed" if summary["passed"] else "NOT every step passed"
    parts = [
        _REHEARSAL if summary["rehearsal"] else "",
        f"{verdict}, after {summary['seconds']:.0f} s.",
        ", ".join(f"{name} {value}" for name, value in summary["machine"].items()),
        _steps(summary),
    ]
    if summary["goals"]:
        header = ["Forward + backward", "Target", "Reached", "By", "Result"]
        parts += ["## Speed targets", _table(header, map(_goal, summary["goals"]))]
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
