"""Equal budgets, and the table of ``compare``."""

import json

import pytest
import torch

from fuzzykernels.studies import comparison, study
from fuzzykernels.studies.plans import Request
from fuzzykernels.studies.runs import Library
from fuzzykernels.trainer.assemble import new_method
from fuzzykernels.trainer.methods import METHODS


@pytest.mark.usefixtures("brief_timing")
def test_every_method_takes_the_steps_that_the_table_says(tmp_path, bars, monkeypatch, read_csv):
    options = {"data": bars, "labeled": 12, "epochs": 11, "steps": 2, "batch_size": 8, "seeds": [0]}
    options |= {"clusters": 5, "warm_up": True, "backbone": "small-cnn"}
    assert "for the 11 of 11 runs" in study("compare", tmp_path, estimate=True, **options)

    taken, step = [], torch.GradScaler.step
    monkeypatch.setattr("fuzzykernels.studies.runner.estimate", lambda arms: "")
    monkeypatch.setattr(torch.GradScaler, "step", lambda *a: (taken.append(1), step(*a)))
    table = study("compare", tmp_path, **options)
    rows = {row["method"]: row for row in read_csv(tmp_path / "compare.csv")}
    assert list(rows) == list(METHODS)
    (steps,) = {float(row["steps"]) for row in rows.values()}
    assert steps * len(rows) == len(taken)
    assert "cannot all take 11 epochs, so they take 10" in table
    assert "backbone small-cnn, 12 labels" in table and "Published" not in table
    (path,) = tmp_path.glob("runs/bars-pi-*/metrics.json")
    assert f"| pi | {json.loads(path.read_text())['accuracy']:.1f} |" in table
    assert rows["foc"]["macro_f1_kmeans"] and not rows["pi"]["macro_f1_kmeans"]

    study("compare", tmp_path, methods=["pi"], **options | {"epochs": 10})
    assert steps * len(rows) == len(taken)


@pytest.mark.parametrize("settings", [{}, {"backbone": "resnet18.a1_in1k"}])
@pytest.mark.parametrize(("reduced", "steps"), [(False, 1204), (True, 280)])
def test_the_default_budgets_are_met_exactly(bars, settings, reduced, steps):
    library = Library()
    plan = comparison.plan(Request("compare", reduced, [bars], [], [], [], [], settings), library)
    for arm in plan.arms:
        given = arm.settings | {"method": arm.method}
        images = library.load(bars, library.request(bars, given))
        complete = library.complete(bars, given, images)
        phases = new_method(images, complete).phases()
        assert sum(phase.epochs for phase in phases) * complete.steps == steps
    assert ("Reduced size" in plan.remark) == reduced


def test_published_figures_need_all_labels_and_the_full_size(bars, monkeypatch):
    # SYN-CE takes seconds to generate.
    images = Library().load(bars, Library().request(bars, {"method": "pi"}))
    monkeypatch.setattr(Library, "load", lambda *arguments: images)

    def figures(reduced, labeled):
        request = Request("", reduced, ["syn-ce-real"], ["pi", "iic"], labeled, [], [], {})
        return [arm.published for arm in comparison.plan(request, Library()).arms]

    assert figures(False, []) == [72.74, None]
    assert figures(True, []) == figures(False, [60]) == [None, None]
