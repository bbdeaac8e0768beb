"""The files that `make gpu-check` writes. The timings here are made up."""

import json
from pathlib import Path

import pytest
import torch

from fuzzykernels.backends import gpu
from fuzzykernels.bench.cases import LOSSES, Case
from tools.gpu_check import goals, preferences, report
from tools.gpu_check.journal import Check
from tools.gpu_check.runner import Result
from tools.gpu_check.workers.trainers import extrapolate
from tools.gpu_model import sources


def row(loss, shape, **times):
    return {
        "loss": loss,
        "shape": list(shape),
        "dtype": "float32",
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
    report.write(folder, results, rehearsal, 12.0)
    return json.loads((folder / "summary.json").read_text()), (folder / "summary.md").read_text()


def test_the_summaries_name_what_failed_and_what_never_ran(tmp_path):
    checks = [Check("a", "passed"), Check("b", "failed", "3 times off"), Check("c", "unfinished")]
    results = {
        "doctor": Result("passed"),
        "parity-triton": Result("failed", checks=checks),
        "memcheck": Result("not run", "Device not supported", log="error 999"),
    }
    summary, page = written(tmp_path, results)
    assert (summary["format"], summary["passed"]) == (2, False)
    step = summary["steps"]["parity-triton"]
    assert (step["passed"], step["failed"], step["unfinished"]) == (1, {"b": "3 times off"}, ["c"])
    for text in ("NOT every", "3 times off", "unfinished: `c`", "not run: Device", "error 999"):
        assert text in page


@pytest.mark.parametrize("status", ["not run", "timed out", "passed"])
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
        Check("ema_update 4096×1000 float32", "unfinished"),
    ]
    summary, page = written(tmp_path, {"kernels": Result("timed out", checks=checks)})
    judged = summary["steps"]["kernels"]["goals"]
    assert [(goal["backend"], goal["reached"], goal["verdict"]) for goal in judged] == [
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
    planned = goals.all_goals(sorted(cases))
    assert {(goal.loss, goal.shape) for goal in planned if goal.against == "compile"} == cases
    assert goals.named(["machine", *(goal.name for goal in planned)], False) == planned


@pytest.mark.parametrize(
    ("loss", "passes"),
    [("inverse_cross_entropy", 4), ("temporal_ensembling_loss", 3), ("TemporalEnsemble", 5)],
)
def test_bandwidth_counts_no_second_read_where_forward_writes_the_gradients(loss, passes):
    assert Case(loss, (5, 10), torch.device("cpu")).two_pass_bytes == passes * 200


@pytest.mark.parametrize("stored", ["current", "older", "missing", "cut short"])
def test_predictions_stand_beside_the_measurements(tmp_path, monkeypatch, stored):
    result = {"loss": "ema_update", "shape": [100, 10], "backend": "triton", "predicted_us": 4.0}
    model = {
        "sources": sources.digest() if stored == "current" else "0" * 64,
        "results": [
            result | {"dtype": "float32"},
            result | {"dtype": "bfloat16", "predicted_us": 2},
        ],
    }
    monkeypatch.setattr(report, "PREDICTIONS", tmp_path / "model.json")
    if stored != "missing":
        report.PREDICTIONS.write_text(json.dumps(model)[: 30 if stored == "cut short" else None])
    checks = [timed("ema_update", (100, 10), cuda=40, cuda_replay=5, compile=80, compile_replay=20)]
    page = written(tmp_path, {"kernels": Result("passed", checks=checks)})[1]
    predicted = "4.0" if stored in ("current", "older") else ""
    assert "| 2.00× compile, cuda | missed | 4.00× compile, cuda | met |" in page
    assert f"| 40.0 ±0.0 | 5.0 ±0.0 | 80.0 ±0.0 | 20.0 ±0.0 |  | {predicted} |" in page
    assert ("for older kernels" in page) == (stored == "older")
    assert ("No time is calculated" in page) == (not predicted)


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
    assert preferences.derive(rows, "Some GPU")["default"] == expected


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


def test_a_steps_figures_become_a_table_even_if_it_failed(tmp_path):
    checks = [
        Check("a", "passed", data={"share": 0.12345, "note": None}),
        Check("b", "failed", "too far off", data={"share": 2.0, "note": "high"}),
    ]
    page = written(tmp_path, {"joints": Result("failed", checks=checks)})[1]
    assert "|  | share | note |\n| --- | --- | --- |\n| a | 0.123 |  |\n| b | 2.0 | high |" in page


def test_the_first_epoch_of_ensembling_counts_once():
    assert extrapolate([5.0, 5.125, 5.5]) == 5 + 299 / 4
