"""A report as one picture. Needs matplotlib."""

from pathlib import Path
from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from fuzzykernels.files import atomic, outputs_of

Rows = list[dict[str, Any]]

_PLACES = {"batch": 0, "heads": 1, "classes": -1, "long rows": -1}


def write_plot(report: dict[str, Any], path: Path) -> None:
    """In the format that the file's suffix names."""
    figure = Figure(layout="constrained")
    {"losses": _rooflines, "sweeps": _sweeps, "training": _steps}[report["suite"]](figure, report)
    figure.suptitle(", ".join(f"{name} {value}" for name, value in report["machine"].items()))
    with outputs_of("bench"), atomic(path) as file:
        figure.savefig(file, format=path.suffix[1:].lower(), dpi=90)


def _colour(number: int) -> Any:
    return colormaps["tab20"](2 * number % 20 + number // 10)


def _by_loss(rows: Rows) -> dict[str, Rows]:
    return {row["loss"]: [each for each in rows if each["loss"] == row["loss"]] for row in rows}


def _times(rows: Rows, name: str | None = None) -> np.ndarray:
    """The time of the named contender, or else of the first, which is a backend."""
    contenders = (row["contenders"] for row in rows)
    return np.array([each[name or next(iter(each))]["median_us"] for each in contenders])


def _log_axes(axes: Axes, title: str, across: str, up: str) -> Axes:
    axes.set(title=title, xlabel=across, ylabel=up, xscale="log", yscale="log")
    axes.grid(alpha=0.3)
    return axes


def _rooflines(figure: Figure, report: dict[str, Any]) -> None:
    figure.set_size_inches(12, 4.6)
    limits, rows = report["roofline"], report["results"]
    peer = "compile" if "compile" in rows[0]["contenders"] else "eager"
    panels = (
        ("least_bytes", "Bytes read and written", "GB/s", "copy_gb_per_s", "Memory"),
        ("least_flops", "Operations of the products", "GFLOP/s", "matmul_gflops", "FMA"),
    )
    for axes, (key, across, up, limit, title) in zip(figure.subplots(1, 2), panels, strict=True):
        _log_axes(axes, f"{title} roofline (filled: fused, hollow: {peer})", across, up)
        for colour, (loss, own) in enumerate(_by_loss(rows).items()):
            work = np.array([row[key] for row in own])
            if work.any():
                axes.plot(work, work / _times(own) / 1e3, "o", color=_colour(colour), label=loss)
                axes.plot(
                    work,
                    work / _times(own, peer) / 1e3,
                    "o",
                    color=_colour(colour),
                    fillstyle="none",
                )
        work = np.geomspace(1e4, 2 * max(1e6, *(row[key] for row in rows)), 200)
        roof = np.minimum(work / limits["empty_function_us"] / 1e3, limits[limit])
        axes.plot(work, roof, "k", label="empty Function, then the measured peak")
    figure.legend(*figure.axes[0].get_legend_handles_labels(), loc="outside right center")


def _sweeps(figure: Figure, report: dict[str, Any]) -> None:
    figure.set_size_inches(16, 7.5)
    for (top, bottom), (axis, place) in zip(figure.subplots(2, 4).T, _PLACES.items(), strict=True):
        _log_axes(top, f"Over {axis}", axis, "µs, forward + backward")
        _log_axes(bottom, "", axis, "times as fast as eager").axhline(1, color="k")
        for colour, (loss, rows) in enumerate(_by_loss(report["results"]).items()):
            rows = [row for row in rows if row["axis"] == axis]
            sizes = [row["shape"][1 if place and len(row["shape"]) > 3 else place] for row in rows]
            top.plot(sizes, _times(rows), ".-", color=_colour(colour), label=loss)
            bottom.plot(sizes, _times(rows, "eager") / _times(rows), ".-", color=_colour(colour))
    figure.legend(*figure.axes[0].get_legend_handles_labels(), loc="outside right center")


def _steps(figure: Figure, report: dict[str, Any]) -> None:
    rows = report["results"]
    figure.set_size_inches(10, 1 + 1.6 * len(rows))
    for axes, row in zip(figure.subplots(len(rows), squeeze=False).flat, rows, strict=True):
        names, results = zip(*row["contenders"].items(), strict=True)
        left = np.zeros(len(names))
        for part in results[0]["shares"]:
            widths = [each["shares"][part] * each["median_us"] / 1e3 for each in results]
            axes.barh(names, widths, left=left, label=part)
            left += widths
        axes.set(title=row["recipe"], xlabel="ms a step")
    figure.legend(*figure.axes[0].get_legend_handles_labels(), loc="outside right center")
