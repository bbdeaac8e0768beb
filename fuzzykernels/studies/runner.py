"""A study from start to finish: plan, check, estimate, train, tabulate."""

import fcntl
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from fuzzykernels.errors import UserError
from fuzzykernels.studies import comparison, ensembling_studies, foc_studies
from fuzzykernels.studies.comparison_tables import write_comparison
from fuzzykernels.studies.ensembling_tables import write_ensembling
from fuzzykernels.studies.estimate import estimate
from fuzzykernels.studies.foc_tables import write_foc
from fuzzykernels.studies.library import Library
from fuzzykernels.studies.plans import Plan, Request
from fuzzykernels.studies.runs import Run


def run_study(request: Request, out: Path, only_estimate: bool) -> str:
    """The work of ``study``. Nothing is written until every stored run has passed its check."""
    library = Library()
    match request.name:
        case "syn-ce":
            plan, write = foc_studies.syn_ce(request), write_foc
        case "foc-ablation":
            plan, write = foc_studies.ablation(request), write_foc
        case "compare":
            plan, write = comparison.plan(request, library), write_comparison
        case _:
            plan, write = ensembling_studies.plan(request), write_ensembling
    if out.exists() and not out.is_dir():
        raise UserError(f"{out} is not a folder; choose another --out")
    method = request.settings.get("method")
    if other := next((arm.method for arm in plan.arms if method not in (None, arm.method)), None):
        raise UserError(f"the settings are for the method {method}, not {other}")

    arms = [[Run(arm, seed, out, library) for seed in plan.seeds] for arm in plan.arms]
    runs = [run for row in arms for run in row]
    for run in runs:
        run.check(plan.keeps_stored_settings)
    line = estimate(arms)
    if only_estimate:
        return line
    library.progress.note(line.rstrip())

    for run in [run for run in runs if not _finish(run, plan, wait=False)]:
        library.progress.note(f"Waiting for the process that is training {run.folder.path}")
        _finish(run, plan, wait=True)
    with _locked(out, wait=True):
        return write(request, plan, arms, out)


def _finish(run: Run, plan: Plan, wait: bool) -> bool:
    """False if another study is at this run."""
    run.folder.path.mkdir(parents=True, exist_ok=True)
    with _locked(run.folder.path, wait) as is_ours:
        if is_ours:
            run.check(plan.keeps_stored_settings)  # Another process may have started it since.
            run.finish()
    return is_ours


@contextmanager
def _locked(folder: Path, wait: bool) -> Iterator[bool]:
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | (0 if wait else fcntl.LOCK_NB))
            is_ours = True
        except OSError as error:  # Some network file systems have no locks.
            is_ours = not isinstance(error, BlockingIOError)
        yield is_ours
    finally:
        os.close(descriptor)
