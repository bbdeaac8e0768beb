"""Benchmark results as Markdown tables, which also read well in a terminal."""

import statistics
from typing import Any

from fuzzykernels.tables import text_table

Report = dict[str, Any]


def markdown(report: Report) -> str:
    """The machine, the table, and how to read it."""
    machine = ", ".join(f"{name} {value}" for name, value in report["machine"].items())
    tables = _steps(report) if report["suite"] == "training" else _losses(report)
    return "\n".join([machine, "", *tables])


def _spread(result: dict[str, Any], unit: float = 1, digits: int = 0) -> str:
    low, high = result["quartiles_us"]
    return f"{result['median_us'] / unit:,.{digits}f} ±{(high - low) / 2 / unit:,.{digits}f}"


def size_of(row: dict[str, Any]) -> str:
    """A result's shape."""
    parts = row["shape"][:4], row["shape"][4:]
    return "→".join("×".join(map(str, part)) for part in parts if part)


def megabytes(row: dict[str, Any], name: str) -> str:
    """A contender's peak memory beyond its inputs and its results."""
    return f"{(row['contenders'][name]['peak_bytes'] - row['gradient_bytes']) / 1e6:,.0f}"


def times_as_long(row: dict[str, Any], name: str) -> float:
    """A contender's time over that of the first backend."""
    results = row["contenders"]
    return float(results[name]["median_us"] / results[_ours(row)]["median_us"])


def _cells(row: dict[str, Any], ours: str, others: list[str]) -> list[str]:
    results, median = row["contenders"], row["contenders"][ours]["median_us"]
    cells = [row["loss"], size_of(row), _spread(results[ours])]
    for name in others:
        theirs = results.get(name, {}).get("median_us")
        cells.append("" if theirs is None else f"{theirs:,.0f} ({theirs / median:.1f}×)")
    cells.append(f"{row['roofline_us'] / median:.0%}")
    if "axis" in row:
        return [*cells, row["axis"]]
    if row.get("stores_no_logits"):
        measured = [name for name in results if results[name]["peak_bytes"] is not None]
        return [*cells, " / ".join(megabytes(row, name) for name in measured)]
    memory = [results[name]["peak_bytes"] / row["gradient_bytes"] for name in (ours, "eager")]
    return [*cells, "{:.2f} / {:.1f}".format(*memory)]


def _is_wide_joint(row: dict[str, Any]) -> bool:
    return bool(row["least_flops"]) and len(row["shape"]) == 3 and row["shape"][2] >= 1000


def _table(rows: list[dict[str, Any]]) -> str:
    ours, *others = dict.fromkeys(name for row in rows for name in row["contenders"])
    last = "Axis" if "axis" in rows[0] else "MB" if rows[0].get("stores_no_logits") else "Memory"
    header = ["Loss", "Shape", ours, *others, "Roofline", last]
    return text_table(header, (_cells(row, ours, others) for row in rows), style="aligned markdown")


def _ours(row: dict[str, Any]) -> str:
    """The first backend that serves the case."""
    return next(iter(row["contenders"]))


def _losses(report: Report) -> list[str]:
    rows, limits, is_sweep = report["results"], report["roofline"], report["suite"] == "sweeps"
    ours, dtype = _ours(rows[0]), rows[0].get("dtype", "float32")
    tables: dict[object, list[dict[str, Any]]] = {}
    for row in rows:
        tables.setdefault((row.get("stores_no_logits"), _ours(row)), []).append(row)
    unstored = [row for row in rows if row.get("stores_no_logits")]
    rows = [row for row in rows if not row.get("stores_no_logits")]
    lines = [
        *(_table(each) + "\n" for each in tables.values()),
        f"Forward + backward in µs, in {dtype}: median ± half the interquartile range. In",
        f"brackets, how many times as long as {ours}. Roofline: the share of the tightest measured",
        f"limit (copy {limits['copy_gb_per_s']:.1f} GB/s, float32 product "
        f"{limits['matmul_gflops']:.0f} GFLOP/s, empty autograd Function "
        f"{limits['empty_function_us']:.0f} µs).",
    ]
    if unstored and not is_sweep:
        lines.append("MB: peak memory beyond the inputs and gradients, in the columns' order.")
    if rows and not is_sweep:
        lines.append(f"Memory: peak bytes over the gradients' bytes, for {ours} / eager.")
    # With 1,000 classes a joint is a BLAS product for both, and says nothing of either.
    own = [row for row in rows if not _is_wide_joint(row)]
    if own and "compile" in own[0]["contenders"]:
        ratios = [times_as_long(row, "compile") for row in own]
        lines.append(
            f"Against compile, without the rows in MB or joints of 1,000 classes: geometric mean "
            f"{statistics.geometric_mean(ratios):.2f}×, least {min(ratios):.2f}×."
        )
    return lines


def _steps(report: Report) -> list[str]:
    lines, notes = [], []
    for row in report["results"]:
        ours, _ = row["contenders"].values()
        for name, result in row["contenders"].items():
            step = result["median_us"]
            ratio = "" if result is ours else f" ({step / ours['median_us']:.1f}×)"
            parts = [f"{share * step / 1e3:,.1f}" for share in result["shares"].values()]
            lines.append([row["recipe"], name, _spread(result, 1e3, 1) + ratio, *parts])
        if caching := row["caching_us_per_image"]:
            notes.append(f"{row['recipe']}: caching first takes {caching / 1e3:.1f} ms an image.")
    header = ["Recipe", "Trainer", "Step", *map(str.capitalize, ours["shares"])]
    return [
        text_table(header, lines, 2, "aligned markdown"),
        "",
        "A training step in ms: median ± half the interquartile range, and its parts.",
        *notes,
    ]
