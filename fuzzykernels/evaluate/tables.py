"""A study's results: every run as CSV, and means over seeds as Markdown."""

import statistics
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from fuzzykernels.evaluate.plans import Plan
from fuzzykernels.train import files

_COLUMNS = {
    "macro_f1": "Normal head",
    "macro_f1_train_map": "Clusters, training map",
    "macro_f1_eval_map": "Clusters, scored map",
    "macro_f1_kmeans": "k-means",
    "clusters_used": "Clusters used",
    "as_published": "As the paper scores",
}


def _scores(metrics: dict[str, Any]) -> dict[str, float]:
    scores = metrics | metrics["overcluster"]
    scores["as_published"] = max(scores["macro_f1"], scores["macro_f1_eval_map"])
    return {key: scores[key] for key in (*_COLUMNS, "seconds")}


def _spread(values: list[float]) -> str:
    mean = f"{statistics.mean(values):.1f}"
    return f"{mean} ± {statistics.stdev(values):.1f}" if len(values) > 1 else mean


def write_tables(
    plan: Plan, seeds: Sequence[int], results: list[list[dict[str, Any]]], folder: Path
) -> str:
    """Write ``results.csv`` and ``results.md``, and return the second."""
    has_published = any(arm.published for arm in plan.arms)
    header = ["Run", *_COLUMNS.values(), *["Published"] * has_published]
    lines, rows = [header, ["---", *["--:"] * (len(header) - 1)]], []
    for arm, runs in zip(plan.arms, results, strict=True):
        scores = [_scores(metrics) for metrics in runs]
        rows += [[arm.title, seed, *run.values()] for seed, run in zip(seeds, scores, strict=True)]
        cells = [_spread([run[key] for run in scores]) for key in _COLUMNS]
        lines.append([arm.title, *cells, *[f"{arm.published or 0:.1f}"] * has_published])
    text = "".join(f"| {' | '.join(line)} |\n" for line in lines) + (
        f"\nMacro-F1 in percent: the mean ± standard deviation over seeds {list(seeds)}.\n"
        "The paper scores the better of the normal head and the clusters with the scored map,\n"
        f"which reads the answers.\n{plan.remark}\n"
    )
    files.write_csv(folder / "results.csv", ["run", "seed", *_COLUMNS, "seconds"], rows)
    files.write_bytes(folder / "results.md", text.encode())
    return text
