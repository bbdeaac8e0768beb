"""The tables of the FOC studies and of ``compare``: every run as CSV, and means over seeds."""

from itertools import groupby
from pathlib import Path
from typing import Any

from fuzzykernels.files import write_bytes
from fuzzykernels.studies.plans import Plan, Request, data_name
from fuzzykernels.studies.runs import Run
from fuzzykernels.studies.tables.markdown import (
    changed_settings,
    figure,
    mean_and_spread,
    summary,
    text,
)
from fuzzykernels.tables import text_table, write_csv
from fuzzykernels.trainer.assemble import new_method

CLUSTER_COLUMNS = {
    "macro_f1_train_map": "Clusters, training map",
    "macro_f1_eval_map": "Clusters, scored map",
    "macro_f1_kmeans": "k-means",
    "clusters_used": "Clusters used",
    "as_published": "As the paper scores",
}
_COLUMNS = {"macro_f1": "Normal head", **CLUSTER_COLUMNS}
_SCORES = {"accuracy": "Accuracy", "macro_f1": "Macro-F1", **CLUSTER_COLUMNS}
_KEYS = [*_SCORES, "steps", "seconds"]
_LEGEND = """\
Scores are in percent: the mean ± standard deviation over seeds {seeds}. The clusters' scores are
macro-F1, and the scored map reads the answers. The methods differ in how many views of an image a
step takes, so equal steps are not equal seconds."""
_PUBLISHED = """\
Published is the macro-F1 in table 3 of Schmarje et al. (2021), which scores FOC by the better of
the normal head and the clusters with the scored map. Its images, networks and lengths of training
are not these, so compare with care."""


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


def write_comparison(request: Request, plan: Plan, arms: list[list[Run]], out: Path) -> str:
    """Write ``compare.md``, ``compare.csv`` and ``compare-runs.csv``, and return the first."""
    parts = ["# Methods with equal budgets", plan.remark]
    parts += changed_settings(request.settings)
    means: list[list[Any]] = []
    singles: list[list[Any]] = []
    for data, group in groupby(arms, key=lambda runs: runs[0].arm.data):
        name, rows, lines = data_name(data), list(group), []
        images = rows[0][0].images()
        for runs in rows:
            arm, settings = runs[0].arm, runs[0].stored_request().settings()
            method = new_method(images, settings)
            epochs = method.plan()
            steps = sum(map(method.steps, epochs))
            scores = {run.seed: flat_scores(run) | {"steps": steps} for run in runs}
            columns = {key: [each.get(key) for each in scores.values()] for key in _KEYS}
            singles += [[name, arm.method, seed, *map(scores[seed].get, _KEYS)] for seed in scores]
            figures = [value for key in _KEYS for value in mean_and_spread(columns[key])]
            means.append([name, arm.method, len(runs), *figures, arm.published])
            cells = [*(summary(columns[key]) for key in _SCORES), figure(arm.published)]
            lines.append([arm.method, *cells, f"{steps:,}", summary(columns["seconds"], digits=0)])
        parts += [
            f"## {text(name)}",
            f"Every method has the backbone {text(settings.backbone)}, "
            f"{len(method.data.labelled):,} labels, and {len(epochs)} epochs of {settings.steps} "
            f"steps with {settings.batch_size} images each. "
            f"The {scores[runs[0].seed]['split']} split is scored.",
            text_table(["Method", *_SCORES.values(), "Published", "Steps", "Seconds"], lines),
        ]
    parts.append(_LEGEND.format(seeds=list(plan.seeds)))
    parts += [_PUBLISHED] * any(arm.published for arm in plan.arms)
    page = "\n\n".join(filter(None, parts)) + "\n"

    header = [name for key in _KEYS for name in (key, f"{key}_spread")]
    write_csv(out / "compare.csv", ["data", "method", "runs", *header, "published"], means)
    write_csv(out / "compare-runs.csv", ["data", "method", "seed", *_KEYS], singles)
    write_bytes(out / "compare.md", page.encode())
    return page
