"""Writes the manual's benchmark tables and its reference, between their marker comments."""

import json
import math
import re
from pathlib import Path
from typing import Any

from fuzzykernels.backends import gpu
from fuzzykernels.bench.table import markdown, megabytes, size_of, times_as_long
from fuzzykernels.tables import text_table
from tools.doc_reference import reference

ROOT = Path(__file__).parents[1]
PAGES = [
    ROOT / name
    for name in ("README.md", "docs/benchmarks.md", "docs/gpu-model.md", "docs/reference.md")
]

_MARKED = re.compile(r"(<!-- table: ([\w-]+) -->\n).*?(<!-- end -->)", re.DOTALL)
_HEADLINE = [
    ("overclustering_loss", [390, 5, 60]),
    ("overclustering_loss", [8192, 5, 70]),
    ("inverse_cross_entropy", [8192, 5, 70]),
    ("TemporalEnsemble", [4096, 1000]),
    ("mutual_information_loss-radius", [8, 15, 128, 128]),
    ("mutual_information_loss-per_shift", [8, 15, 128, 128]),
    ("consistency_loss-pseudo_label", [4, 21, 513, 513]),
]
_CALCULATED = {
    "µs": ("float32", "predicted_us", ".0f"),
    "µs in bfloat16": ("bfloat16", "predicted_us", ".0f"),
    "Instr/B in bfloat16": ("bfloat16", "instructions_per_byte", ".1f"),
    "÷ least": ("float32", "bytes_over_least", ".2f"),
    "Sector": ("float32", "sector_share", ".0%"),
}
_LARGE_BYTES = 10**7
_PEERS = ("eager", "compile")


def _stored(name: str) -> Any:
    return json.loads((ROOT / "benchmarks" / f"{name}.json").read_text("utf-8"))


def _headline() -> str:
    lines = []
    for row in _stored("cpu")["results"]:
        if (row["loss"], row["shape"]) in _HEADLINE:
            published = row["contenders"].keys() & {"per-head loop", "convolution"}
            ratios = [f"{times_as_long(row, name):.1f}×" for name in (*_PEERS, *published)]
            lines.append([f"`{row['loss']}`", size_of(row), *ratios, ""][:5])
    return text_table(["Loss", "Shape", "Eager", "`torch.compile`", "As published"], lines)


def _never_stored() -> str:
    lines = [
        [
            f"`{row['loss'].partition('-')[0]}`",
            size_of(row),
            *(f"{times_as_long(row, name):.1f}×" for name in _PEERS),
            " / ".join(megabytes(row, name) for name in ("cpu", *_PEERS)),
        ]
        for row in _stored("cpu")["results"]
        if row["stores_no_logits"] and not row["loss"].startswith("pseudo_labels")
    ]
    header = ["Loss", "Shape", "Eager", "`torch.compile`", "MB: fused / eager / compile"]
    return text_table(header, lines)


def _calculated() -> str:
    cases: dict[tuple[str, str], list[dict[str, Any]]] = {}
    for row in _stored("gpu-model")["results"]:
        cases.setdefault((row["loss"], size_of(row)), []).append(row)

    def cell(rows: list[dict[str, Any]], dtype: str, key: str, form: str) -> str:
        values = (row.get(key) for row in rows if row["dtype"] == dtype)
        return " / ".join(format(value, form) for value in values if value is not None)

    def auto(rows: list[dict[str, Any]]) -> str:
        names = gpu.in_order(rows[0]["loss"].partition("-")[0], math.prod(rows[0]["shape"]))
        return min((row["backend"] for row in rows), key=names.index)

    lines = [
        [*case, *(cell(rows, *column) for column in _CALCULATED.values()), auto(rows)]
        for case, rows in cases.items()
        if rows[0]["bytes"] >= _LARGE_BYTES
    ]
    return text_table(["Loss", "Shape", *_CALCULATED, "`auto`"], lines)


def _host_times() -> str:
    results = _stored("host-time")["results"].items()
    lines = [[loss, *(f"{time:.0f}" for time in times.values())] for loss, times in results]
    return text_table(["Loss", "`cuda`", "`triton`", "An empty Function"], lines)


_TABLES = {
    "headline": _headline,
    "never-stored": _never_stored,
    "gpu-model": _calculated,
    "host-time": _host_times,
    "reference": reference,
}


def regenerated(page: Path) -> str:
    """The page's text, with its tables as the stored results have them."""

    def table(marked: re.Match[str]) -> str:
        own = _TABLES.get(marked[2])
        return f"{marked[1]}\n{own() if own else markdown(_stored(marked[2]))}\n\n{marked[3]}"

    return _MARKED.sub(table, page.read_text("utf-8"))


if __name__ == "__main__":
    for each in PAGES:
        each.write_text(regenerated(each), "utf-8")
