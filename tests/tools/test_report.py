"""The files that `make gpu-check` writes. The timings here are made up."""

import json
from pathlib import Path

import pytest

from fuzzykernels.backends import gpu
from fuzzykernels.bench.cases import LOSSES
from tools.gpu_check import goals, preferences, report
from tools.gpu_check.journal import Check
from tools.gpu_check.runner import Result


def row(loss, shape, **times):
    return {
        "loss": loss,
        "shape": list(shape),
        "two_pass_bytes": 10**9,
        "roofline": {"copy_gb_per_s": 1000.0, "empty_function_us": 50.0},
        "contenders": {
            name: {"median_us": time, "quartiles_us": [time, time]} for name, time in times.items()
        },
    }


def timed(loss, shape, **times):
    return Check(goals.Goal(loss, shape, "", 0).name, "passed", data=row(loss, shape, **times))


def written(folder, results, rehearsal=False):
    report.write(folder, results, ["training"], rehearsal, 12.0)
    return json.loads((folder / "summary.json").read_text()), (folder / "summary.md").read_text()


def test_the_summaries_name_what_failed_and_what_never_ran(tmp_path):
    checks = [Check("a", "passed"), Check("b", "failed", "3 times off"), Check("c", "unfinished")]
    results = {
        "doctor": Result("passed"),
        "parity-triton": Result("failed", checks=checks),
        "memcheck": Result("not run", "Device not supported", log="error 999"),
    }
    summary, page = written(tmp_path, results)
    assert (summary["format"], summary["passed"]) == (1, False)
    step = summary["steps"]["parity-triton"]
    assert (step["passed"], step["failed"], step["unfinished"]) == (1, {"b": "3 times off"}, ["c"])
    for text in ("NOT every", "3 times off", "unfinished: `c`", "not run: Device", "error 999"):
        assert text in page
    assert "| training | not chosen |" in page


@pytest.mark.parametrize("status", ["waiting", "running", "not run", "timed out", "passed"])
def test_only_passed_steps_make_a_pass(tmp_path, status):
    summary, page = written(tmp_path, {"doctor": Result(status)}, rehearsal=True)
    assert summary["passed"] == (status == "passed")
    assert "A rehearsal" in page


def test_targets_are_met_missed_or_not_measured(tmp_path):
    checks = [
        Check("machine", "passed", data={"model": "Some GPU"}),
        timed("overclustering_loss", (130, 5, 10), cuda=100, triton=200, compile=300),
        timed("ema_update", (100, 10), cuda=100, triton=200),
        timed("ema_update", (70_000, 1000), cuda=1300, triton=1400),
        timed("overclustering_loss", (8192, 5, 70), cuda=300, triton=200, compile=299),
        Check("ema_update 4096×1000", "unfinished"),
    ]
    summary, page = written(tmp_path, {"benchmarks": Result("timed out", checks=checks)})
    assert [(goal["backend"], goal["reached"], goal["verdict"]) for goal in summary["goals"]] == [
        ("cuda", 3, "met"),
        ("cuda", None, "not measured"),
        ("cuda", 0.769, "missed"),
        ("triton", 1.495, "missed"),
        (None, None, "not measured"),
    ]
    assert "| 80% of a copy | 77% of a copy | cuda | missed |" in page
    assert json.loads((tmp_path / "preferences.json").read_text())["measured_on"] == "Some GPU"
    written(tmp_path, {"doctor": Result("passed")})
    assert {path.name for path in tmp_path.iterdir()} == {"log.txt", "summary.json", "summary.md"}


def test_every_benchmark_case_has_a_target():
    cases = {(name, shape) for name, loss in LOSSES.items() for shape in loss.shapes}
    assert {(goal.loss, goal.shape) for goal in goals.GOALS if goal.against == "compile"} == cases


def test_auto_follows_derived_preferences(monkeypatch):
    rows = [
        row("ema_update", (100, 100), cuda=9, triton=5),
        row("ema_update", (10, 10), cuda=1, triton=2),
        row("ema_update", (1000, 1000), cuda=90, triton=50),
        row("TemporalEnsemble", (10, 10), cuda=1),
    ]
    table = preferences.derive(rows, "Some GPU")
    assert table["losses"] == {"ema_update": [[1000, "cuda"], [10**6, "triton"]]}
    shipped = json.loads(Path(gpu.__file__).with_name("preferences.json").read_text())
    assert (table.keys(), table["format"]) == (shipped.keys(), shipped["format"])
    monkeypatch.setattr(gpu, "PREFERENCES", table)
    firsts = [gpu.in_order("ema_update", size)[0] for size in (1, 1000, 1001, 10**9)]
    assert firsts == ["cuda", "cuda", "triton", "triton"]
    assert gpu.in_order("TemporalEnsemble", 100)[0] == "triton"
    assert preferences.derive(rows[-1:], "Some GPU") is None


@pytest.mark.parametrize(
    ("seconds", "data", "rehearsal", "cells"),
    [
        (60, "my/mnist", False, "| my/mnist | 300 | 97.0 | 60.0 | 60 | met |"),
        (61, None, False, "| generated images, NOT MNIST | 300 |  | 61.0 | 60 | missed |"),
        (2, None, True, "| 60 | not measured |"),
    ],
)
def test_the_ensembling_run_is_judged_and_names_its_data(tmp_path, seconds, data, rehearsal, cells):
    run = {"seconds": seconds, "data": data, "epochs": 300, "accuracy": 97.0}
    checks = [Check("temporal-ensembling", "passed", data=run)]
    assert cells in written(tmp_path, {"ensembling": Result("passed", checks=checks)}, rehearsal)[1]
