"""The files that `make gpu-check` writes. The timings here are made up."""

import json
import math
from pathlib import Path

import pytest
import torch

from fuzzykernels.backends import gpu
from fuzzykernels.bench.cases import LOSSES, Case
from tools.gpu_check import goals, predictions, preferences, report
from tools.gpu_check.journal import Check
from tools.gpu_check.runner import Result
from tools.gpu_model import sources


def row(loss, shape, **times):
    return {
        "loss": loss,
        "shape": list(shape),
        "two_pass_bytes": 10**9,
        "roofline": {"copy_gb_per_s": 1000.0, "empty_function_us": 50.0},
        "contenders": {
            name.replace("_replay", ", graph replay"): {"median_us": us, "quartiles_us": [us, us]}
            for name, us in times.items()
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
    assert "| 80% of a copy | 77% of a copy, cuda | missed |  | not measured |" in page
    assert json.loads((tmp_path / "preferences.json").read_text())["measured_on"] == "Some GPU"
    written(tmp_path, {"doctor": Result("passed")})
    assert {path.name for path in tmp_path.iterdir()} == {"log.txt", "summary.json", "summary.md"}


def test_every_benchmark_case_has_a_target():
    cases = {(name, shape) for name, loss in LOSSES.items() for shape in loss.shapes}
    assert {(goal.loss, goal.shape) for goal in goals.GOALS if goal.against == "compile"} == cases


def test_each_kind_of_case_has_one_target():
    for goal in goals.GOALS:
        if goal.against == "copy":
            assert goal.ratio == 0.8 and 4 * math.prod(goal.shape) > 256 * 2**20
        elif len(goal.shape) == 4 or goal.loss.startswith(("soft", "consistency")):
            assert goal.ratio == 2
        else:
            assert goal.ratio == (3 if goal.shape[0] < 1000 else 1.5)


@pytest.mark.parametrize(
    ("loss", "passes"),
    [("inverse_cross_entropy", 4), ("temporal_ensembling_loss", 3), ("TemporalEnsemble", 5)],
)
def test_bandwidth_counts_no_second_read_where_forward_writes_the_gradients(loss, passes):
    assert Case(loss, (5, 10), torch.device("cpu")).two_pass_bytes == passes * 200


def test_kernel_times_stand_until_the_benchmarks_replace_them(tmp_path):
    case, times = ("ema_update", (100, 10)), {"cuda_replay": 8, "triton_replay": 5}
    kernels = [timed(*case, cuda=50, triton=70), timed("ema_update", (4096, 1000), cuda=9)]
    later = [timed(*case, cuda=40, triton=70, compile=160, compile_replay=10, **times)]
    results = {"kernels": Result("passed", checks=kernels)}
    assert written(tmp_path, results)[0]["benchmarks"] == [check.data for check in kernels]
    assert (tmp_path / "preferences.json").exists()
    summary, page = written(tmp_path, results | {"benchmarks": Result("running", checks=later)})
    assert summary["benchmarks"] == [later[0].data, kernels[1].data]
    assert "| 4.00× compile, cuda | met | 2.00× compile, triton | missed |" in page


@pytest.mark.parametrize("stored", ["current", "older", "missing", "cut short", "a later format"])
def test_predictions_stand_beside_the_measurements(tmp_path, monkeypatch, stored):
    result = {"loss": "ema_update", "shape": [100, 10], "backend": "triton", "predicted_us": 4.0}
    model = {
        "format": 2 if stored == "a later format" else 1,
        "sources": sources.digest() if stored == "current" else "0" * 64,
        "results": [
            result | {"dtype": "float32"},
            result | {"dtype": "bfloat16", "predicted_us": 2},
        ],
    }
    monkeypatch.setattr(predictions, "PATH", tmp_path / "model.json")
    if stored != "missing":
        predictions.PATH.write_text(json.dumps(model)[: 30 if stored == "cut short" else None])
    checks = [timed("ema_update", (100, 10), cuda=40, cuda_replay=6, triton=70, triton_replay=5)]
    written(tmp_path, {"kernels": Result("passed", checks=checks)})
    printed, predicted = report.overview(tmp_path), "4.0" if stored in ("current", "older") else ""
    assert "| triton replay | triton calculated |" in printed
    assert f"| 100×10 | 40.0 | 6.0 |  | 70.0 | 5.0 | {predicted} | cuda |" in printed
    assert ("for older kernels" in printed) == (stored == "older")
    assert ("no prediction" in printed) == (not predicted)


@pytest.mark.parametrize(
    ("replays", "expected"),
    [
        ({"cuda_replay": 12, "triton_replay": 10}, "cuda"),
        ({"cuda_replay": 20, "triton_replay": 10}, "triton"),
        ({"triton_replay": 1}, "cuda"),
    ],
)
def test_backends_are_ranked_by_wall_and_replay_time(replays, expected):
    rows = [row("ema_update", (10, 10), cuda=100, triton=150, **replays)]
    assert preferences.derive(rows, "Some GPU")["losses"] == {"ema_update": [[100, expected]]}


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
    run = {"seconds": seconds, "data": data, "epochs": 300, "timed_epochs": 300, "accuracy": 97.0}
    checks = [Check("temporal-ensembling", "passed", data=run)]
    assert cells in written(tmp_path, {"ensembling": Result("passed", checks=checks)}, rehearsal)[1]


def test_a_stopped_ensembling_run_says_that_it_is_extrapolated(tmp_path):
    run = {"data": None, "epochs": 300} | goals.extrapolate([5.0, 5.125, 5.5])
    checks = [Check("temporal-ensembling", "passed", data=run)]
    page = written(tmp_path, {"ensembling": Result("timed out", checks=checks)})[1]
    assert "| 79.8, EXTRAPOLATED from 3 epochs, without the scoring | 60 | missed |" in page


@pytest.mark.parametrize(
    ("scores", "cells"),
    [
        ({"macro_f1": 90.0}, "| 90.0 | 90 | met |"),
        ({"macro_f1": 89.9}, "| 89.9 | 90 | missed |"),
        ({}, "|  | 90 | not measured |"),
    ],
)
def test_the_whole_run_of_foc_is_judged(tmp_path, scores, cells):
    run = {"data": "my/images", "backend": "cuda", "seconds": 30.0} | scores
    page = written(tmp_path, {"foc": Result("passed", checks=[Check("foc", "passed", data=run)])})[
        1
    ]
    assert f"| my/images | cuda | 30 {cells}" in page
