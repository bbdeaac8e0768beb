"""The tables of the FOC studies: every run as CSV, and means over seeds as Markdown."""

from pathlib import Path
from typing import Any

from fuzzykernels.files import write_bytes
from fuzzykernels.studies.plans import Plan, Request
from fuzzykernels.studies.runs import Run
from fuzzykernels.studies.tables.markdown import figure, summary, text
from fuzzykernels.tables import text_table, write_csv

CLUSTER_COLUMNS = {
    "macro_f1_train_map": "Clusters, training map",
    "macro_f1_eval_map": "Clusters, scored map",
    "macro_f1_kmeans": "k-means",
    "clusters_used": "Clusters used",
    "as_published": "As the paper scores",
}
_COLUMNS = {"macro_f1": "Normal head", **CLUSTER_COLUMNS}


def flat_scores(run: Run) -> dict[str, Any]:
    """The metrics with those of the clusters, and the score that the FOC paper would report."""
    metrics = run.folder.read_metrics()
    scores = metrics | metrics.get("overcluster", {})
    if "macro_f1_eval_map" in scores:
        scores["as_published"] = max(scores["macro_f1"], scores["macro_f1_eval_map"])
    return scores


def write_foc(request: Request, plan: Plan, arms: list[list[Run]], out: Path) -> str:
    """Write ``results.csv`` and ``results.md``, and return the second."""
    lines, rows, keys = [], [], [*_COLUMNS, "seconds"]
    for arm, runs in zip(plan.arms, arms, strict=True):
        scores = {run.seed: flat_scores(run) for run in runs}
        rows += [[arm.title, seed, *map(scores[seed].get, keys)] for seed in scores]
        cells = [summary(each.get(key) for each in scores.values()) for key in _COLUMNS]
        lines.append([arm.title, *cells, figure(arm.published)])
    page = text_table(["Run", *_COLUMNS.values(), "Published"], lines) + (
        f"\n\nMacro-F1 in percent: the mean ± standard deviation over seeds {list(plan.seeds)}.\n"
        "The paper scores the better of the normal head and the clusters with the scored map,\n"
        f"which reads the answers.\n{plan.remark}\n"
    )
    for run in (run for runs in arms for run in runs if run.kept):
        page += f"**{run.folder.path.name} started with {text(', '.join(run.kept))}.**\n"
    name = "results-reduced" if request.reduced else "results"
    write_csv(out / f"{name}.csv", ["run", "seed", *keys], rows)
    write_bytes(out / f"{name}.md", page.encode())
    return page
