"""A study from start to finish: plan, check, estimate, train, tabulate."""

from pathlib import Path

from fuzzykernels.errors import UserError
from fuzzykernels.files import locked, outputs_of
from fuzzykernels.studies import comparison, papers
from fuzzykernels.studies.estimate import estimate
from fuzzykernels.studies.plans import Plan, Request
from fuzzykernels.studies.runs import Library, Run
from fuzzykernels.studies.tables.ensembling import write_ensembling
from fuzzykernels.studies.tables.foc import write_comparison, write_foc


def run_study(request: Request, out: Path, only_estimate: bool) -> str:
    """The work of ``study``. Nothing is written until every stored run has passed its check."""
    library = Library()
    match request.name:
        case "syn-ce":
            plan, write = papers.syn_ce(request), write_foc
        case "foc-ablation":
            plan, write = papers.ablation(request), write_foc
        case "compare":
            plan, write = comparison.plan(request, library), write_comparison
        case _:
            plan, write = papers.plan(request), write_ensembling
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

    for run in [run for run in runs if not _finish(run, plan, out, wait=False)]:
        library.progress.note(f"Waiting for the process that is training {run.folder.path}")
        _finish(run, plan, out, wait=True)
    with locked(_lock(out, "tables")), outputs_of("study"):
        return write(request, plan, arms, out)


def _finish(run: Run, plan: Plan, out: Path, wait: bool) -> bool:
    """Train what is left of a run. Returns False if another study is at it."""
    with locked(_lock(out, run.folder.path.name), wait) as is_ours:
        if is_ours is not False:
            run.check(plan.keeps_stored_settings)  # Another process may have started it since.
            run.finish()
    return is_ours is not False


def _lock(out: Path, name: str) -> Path:
    (out / ".locks").mkdir(parents=True, exist_ok=True)
    return out / ".locks" / name
