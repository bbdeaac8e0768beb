"""The summary as a page to read."""

from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any

from tools.gpu_check.goals import AGAINST_COPY
from tools.gpu_check.preferences import preferred
from tools.gpu_check.steps import BACKENDS

_FAILURES_NAMED, _FAILURES_QUOTED = 40, 5
_REHEARSAL = (
    "**A rehearsal on the CPU, which says nothing about a GPU.** The `cpu` backend stands in for "
    "`cuda`. `triton` is interpreted, or else the reference. No sanitizer runs."
)


def _table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    lines = [header, ["---"] * len(header), *rows]
    return "\n".join("| " + " | ".join(map(str, line)) + " |" for line in lines)


def overview(summary: dict[str, Any]) -> str:
    """The verdict, the machine, and a line for each step."""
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
    targets = Counter(
        goal["verdict"] for step in summary["steps"].values() for goal in step.get("goals", ())
    )
    counts = ", ".join(f"{count} {verdict}" for verdict, count in sorted(targets.items()))
    verdict = "Every step passed" if summary["passed"] else "NOT every step passed"
    parts = [
        _REHEARSAL if summary["rehearsal"] else "",
        f"{verdict}, after {summary['seconds']:.0f} s.",
        ", ".join(f"{name} {value}" for name, value in summary["machine"].items()),
        _table(["Step", "Result", "Seconds", "Passed", "Failed", "Skipped", "Unfinished"], rows),
        counts and f"Speed targets, by wall time: {counts}.",
    ]
    return "\n\n".join(filter(None, parts))


def _goals(goals: list[dict[str, Any]]) -> str:
    rows = []
    for goal in goals:
        form = "{:.0%} of a copy" if goal["against"] == AGAINST_COPY else "{:.2f}× compile"
        rows.append([goal["case"], form.format(goal["goal"])])
        for each in (goal, goal["graph_replay"]):
            is_measured = each["reached"] is not None
            reached = f"{form.format(each['reached'])}, {each['backend']}" if is_measured else ""
            rows[-1] += [reached, each["verdict"]]
    header = ["Forward + backward", "Target", "Wall time", "Result", "Graph replay", "Result"]
    return _table(header, rows)


def _timings(cases: dict[str, Any], predictions: dict[str, Any] | None) -> list[str]:
    def key(row: dict[str, Any], backend: str) -> tuple[object, ...]:
        return row["loss"], *row["shape"], row["dtype"], backend

    def measured(timing: dict[str, Any] | None) -> str:
        if timing is None:
            return ""
        low, high = timing["quartiles_us"]
        return f"{timing['median_us']:,.1f} ±{(high - low) / 2:,.1f}"

    calculated = {
        key(each, each["backend"]): f"{each['predicted_us']:,.1f}"
        for each in (predictions["calculated"] if predictions else ())
    }
    names = list(dict.fromkeys(name for row in cases.values() for name in row["contenders"]))
    rows = [
        [
            case,
            *(measured(row["contenders"].get(name)) for name in names),
            *(calculated.get(key(row, backend), "") for backend in BACKENDS),
            preferred(row) or "",
        ]
        for case, row in sorted(cases.items())
    ]
    limits = next(iter(cases.values()))["roofline"]
    note = (
        "Forward + backward in µs: the median ± half the interquartile range. "
        f"A copy moves {limits['copy_gb_per_s']:,.0f} GB/s, and an empty autograd Function takes "
        f"{limits['empty_function_us']:.0f} µs. "
    )
    if predictions is None:
        note += "No time is calculated, as benchmarks/gpu-model.json is missing or unreadable."
    else:
        note += "The calculated times predict an H100's graph replay from the machine code."
        note += "" if predictions["for_these_kernels"] else " **They are for older kernels.**"
    header = ["Case", *names, *(f"{backend}, calculated" for backend in BACKENDS), "Preferred"]
    return [note, _table(header, rows)]


def _figures(data: dict[str, Any]) -> list[str]:
    """What a step's checks returned: finished text, or else a row of a table each."""

    def cell(value: object) -> object:
        return "" if value is None else round(value, 3) if isinstance(value, float) else value

    if all(isinstance(each, str) for each in data.values()):
        return list(data.values())
    columns = list(dict.fromkeys(column for row in data.values() for column in row))
    rows = [[name, *(cell(row.get(each)) for each in columns)] for name, row in data.items()]
    return [_table(["", *columns], rows)]


def _trouble(step: dict[str, Any]) -> list[str]:
    parts = []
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
    for name, step in summary["steps"].items():
        if step.get("goals") and step["data"]:
            section = [_goals(step["goals"]), *_timings(step["data"], summary["predictions"])]
        else:
            section = _figures(step["data"])
        if section := list(filter(None, section + _trouble(step))):
            parts += [f"## {name}: {step['status']}", *section]
    return "\n\n".join(parts)
