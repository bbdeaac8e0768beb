"""Benchmark results as a Markdown table, which also reads well in a terminal."""

from typing import Any


def _cells(row: dict[str, Any], ours: str, others: list[str]) -> list[str]:
    results = row["contenders"]
    median, (low, high) = results[ours]["median_us"], results[ours]["quartiles_us"]
    cells = [row["loss"], "×".join(map(str, row["shape"]))]
    cells.append(f"{median:,.0f} ±{(high - low) / 2:,.0f}")
    for name in others:
        theirs = results.get(name, {}).get("median_us")
        cells.append("" if theirs is None else f"{theirs:,.0f} ({theirs / median:.1f}×)")
    memory = [results[name]["peak_bytes"] / row["gradient_bytes"] for name in (ours, "eager")]
    return [*cells, f"{row['roofline_us'] / median:.0%}", "{:.2f} / {:.1f}".format(*memory)]


def markdown(report: dict[str, Any]) -> str:
    """The machine, the table, and how to read it."""
    names = list(dict.fromkeys(name for row in report["results"] for name in row["contenders"]))
    ours, others = names[0], names[1:]
    lines = [["Loss", "Shape", ours, *others, "Roofline", "Memory"]]
    lines += [_cells(row, ours, others) for row in report["results"]]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    lines.insert(1, ["-" * widths[0], *("-" * (width - 1) + ":" for width in widths[1:])])
    table = [
        "| " + " | ".join([line[0].ljust(widths[0]), *map(str.rjust, line[1:], widths[1:])]) + " |"
        for line in lines
    ]
    limits = report["roofline"]
    return "\n".join(
        [
            ", ".join(f"{name} {value}" for name, value in report["machine"].items()),
            "",
            *table,
            "",
            "Forward + backward in µs: median ± half the interquartile range. In brackets, how",
            f"many times as long as {ours}. Roofline: the share of the tightest measured limit",
            f"(copy {limits['copy_gb_per_s']:.1f} GB/s, float32 product "
            f"{limits['matmul_gflops']:.0f} GFLOP/s, empty autograd Function "
            f"{limits['empty_function_us']:.0f} µs).",
            f"Memory: peak bytes over the gradients' bytes, for {ours} / eager.",
        ]
    )
