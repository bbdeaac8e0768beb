"""The tables of ``compare``."""

from itertools import groupby
from pathlib import Path
from typing import Any

from fuzzykernels.files import write_bytes
from fuzzykernels.studies.plans import Plan, Request, data_name
from fuzzykernels.studies.runs import Run
from fuzzykernels.studies.tables.foc import CLUSTER_COLUMNS, flat_scores
from fuzzykernels.studies.tables.markdown import (
    changed_settings,
    figure,
    mean_and_spread,
    summary,
    text,
)
from fuzzykernels.tables import text_table, write_csv
from fuzzykernels.train.assemble import new_method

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
