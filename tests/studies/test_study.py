"""What all studies share: resuming, the estimate, two processes at once, and mistakes."""

import json
import statistics
import threading
from pathlib import Path

import pytest
from idx_files import write_idx

from fuzzykernels.cli import main
from fuzzykernels.errors import UserError
from fuzzykernels.files import locked
from fuzzykernels.progress import Progress
from fuzzykernels.studies import estimate, papers, runner, study
from fuzzykernels.studies.plans import Request
from fuzzykernels.train import train
from fuzzykernels.trainer.methods import parse_request
from fuzzykernels.trainer.methods.base import Method

pytestmark = pytest.mark.usefixtures("brief_timing", "no_pictures")
TINY = {"labeled": 6, "epochs": 1, "seeds": [0]}
RUN = "runs/bars-6-labels-1-epochs-seed-0"


def request(name, data=(), reduced=False):
    return Request(name, reduced, data, [], [], [], [], {})


def test_a_foc_study_tabulates_its_runs_and_skips_finished_ones(
    tmp_path, bars, monkeypatch, capsys, read_csv
):
    def one_row(request, whole=papers.syn_ce):
        plan = whole(request)
        return plan._replace(arms=[plan.arms[2]._replace(data=bars)])

    monkeypatch.setattr(papers, "syn_ce", one_row)
    (tmp_path / "small.toml").write_text("batch-size = 8\nsteps = 2\nclusters = 9")
    command = ["study", "--epochs", "1", "syn-ce", "--out", str(tmp_path), "--seeds", "3", "4"]
    config = ["--config", str(tmp_path / "small.toml")]
    assert main(command + config) == 0
    table = capsys.readouterr().out

    paths = [tmp_path / f"runs/foc-light-fuzzy-seed-{seed}/metrics.json" for seed in (3, 4)]
    runs = [json.loads(path.read_text()) for path in paths]
    best = [max(run["macro_f1"], run["overcluster"]["macro_f1_eval_map"]) for run in runs]
    assert f"| {statistics.mean(best):.1f} ± {statistics.stdev(best):.1f} | 94.3 |" in table
    assert table == (tmp_path / "results.md").read_text("utf-8")
    rows = read_csv(tmp_path / "results.csv")
    assert [float(row["as_published"]) for row in rows] == pytest.approx(best, abs=1e-3)

    assert main(command + config) == 0
    printed = capsys.readouterr()
    assert printed.out == table and printed.err.count("already finished") == 2

    assert main(command) == 0
    assert "seed-3 started with --steps 2, --batch-size 8" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("plan", "data", "rows"),
    [(papers.syn_ce, [], 6), (papers.ablation, [], 5), (papers.ablation, ["."], 8)],
)
def test_every_foc_row_has_valid_settings_and_a_folder_of_its_own(plan, data, rows):
    full, reduced = (plan(request("", data, size)) for size in (False, True))
    arms = full.arms + reduced.arms
    assert len({arm.folder for arm in arms}) == 2 * rows
    assert (
        len(
            {(arm.data, repr(parse_request({"method": arm.method} | arm.settings))) for arm in arms}
        )
        == 2 * rows
    )
    assert "Reduced size" in reduced.remark and "Reduced size" not in full.remark
    assert not any(arm.published for arm in reduced.arms)


def test_a_run_from_train_is_adopted_and_then_skipped_without_loading(
    tmp_path, bars, monkeypatch, capsys
):
    train("temporal-ensembling", bars, tmp_path / RUN, preset="paper", labeled=6, epochs=1, seed=0)
    capsys.readouterr()
    first = study("epochs", tmp_path, data=bars, **TINY)
    assert capsys.readouterr().err.startswith("Estimate: 0 of 1 runs")
    monkeypatch.delattr("fuzzykernels.studies.runs.Library.load")
    assert study("epochs", tmp_path, data=bars, **TINY) == first


def test_runs_of_other_settings_or_data_are_refused(tmp_path):
    data = write_idx(tmp_path / "bars")
    table = study("epochs", tmp_path, data=data, average="logits", **TINY)
    assert "**Changed settings:** --average logits." in table
    with pytest.raises(UserError, match="it started with --average logits"):
        study("epochs", tmp_path, data=data, **TINY)
    with pytest.raises(UserError, match=r"--learning-rate is 0\.1, but it started with 0\.002"):
        study("epochs", tmp_path, data=data, average="logits", learning_rate=0.1, **TINY)
    write_idx(data, seed=1)
    with pytest.raises(UserError, match=r"is not the data that .* started on"):
        study("epochs", tmp_path, data=data, average="logits", **TINY)


def test_a_stopped_study_goes_on_and_estimates_only_what_is_left(
    tmp_path, bars, monkeypatch, capsys
):
    def stop(self, row):
        raise KeyboardInterrupt

    monkeypatch.setattr(estimate, "measure", lambda *run: estimate.Pace({"main": 10.0}, 0.0, 0.0))
    options = {"data": bars, "labeled": 6, "epochs": 3, "seeds": [0]}
    # 108 training images make two steps an epoch.
    assert "about 60 s" in study("epochs", tmp_path / "out", estimate=True, **options)
    assert not (tmp_path / "out").exists()
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Progress, "record", stop)
        study("epochs", tmp_path, **options)
    capsys.readouterr()
    study("epochs", tmp_path, **options)
    log = capsys.readouterr().err
    assert log.startswith("Estimate: about 40 s for the 1 of 1") and "Resuming after epoch 1" in log


def test_the_estimate_follows_the_time_of_real_steps(tmp_path, bars, monkeypatch):
    clock = [0.0]

    def slow_step(self, network, epoch):
        clock[0] += 30

    monkeypatch.setattr(estimate.time, "perf_counter", lambda: clock[0])
    monkeypatch.setattr(Method, "end_step", slow_step)
    line = study("epochs", tmp_path, data=bars, labeled=6, epochs=[2, 5], estimate=True)
    assert line == "Estimate: about 35 min for the 10 of 10 runs left to train\n"


def test_a_run_that_another_study_holds_is_left_to_the_end(tmp_path, bars, monkeypatch):
    waiting, tables = threading.Event(), []
    monkeypatch.setattr(Progress, "note", lambda self, line: "Waiting" in line and waiting.set())
    options = TINY | {"data": bars, "seeds": [0, 1]}
    other = threading.Thread(target=lambda: tables.append(study("epochs", tmp_path, **options)))
    (tmp_path / RUN).mkdir(parents=True)
    with locked(runner._lock(tmp_path, Path(RUN).name)):
        other.start()
        assert waiting.wait(60)
        finished = [path.parent.name for path in tmp_path.glob("runs/*/metrics.json")]
    other.join()
    assert finished == ["bars-6-labels-1-epochs-seed-1"]
    assert "seeds [0, 1]" in tables[0]


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("synce", {}, "choose from syn-ce"),
        ("syn-ce", {}, "drop --data"),
        ("foc-ablation", {"epochs": [1, 2]}, "takes one --epochs"),
        ("epochs", {"seeds": []}, "at least one seed"),
        ("epochs", {"epochs": [1, 0]}, "--epochs is 0"),
        ("epochs", {"size": "tiny"}, "choose from full, reduced"),
        ("epochs", {"methods": ["pi"]}, "--methods is for the study compare"),
        ("epochs", {"data": ["a/set", "b/set"]}, "have the same name"),
        ("labels", {}, "--labeled is 200, but must lie between"),
        ("compare", {"methods": ["fox"]}, "'fox' is not a method"),
        ("compare", {"preset": "paper"}, "drop the preset"),
        ("compare", {"epochs": 0}, "--epochs is 0"),
        ("compare", {"stepz": 3}, "unknown settings stepz"),
    ],
)
def test_mistakes_are_named_before_anything_is_written(tmp_path, bars, name, options, message):
    with pytest.raises(UserError, match=message):
        study(name, tmp_path / "out", **{"data": bars} | options)
    assert not (tmp_path / "out").exists()


def test_a_study_sees_what_start_from_inherits(tmp_path, bars):
    earlier = {"backbone": "study-cnn", "augmentation": "upright", "epochs": 1, "steps": 1}
    train("supervised", bars, tmp_path / "earlier", **earlier)
    options = {"data": bars, "methods": ["pi"], "seeds": [0], "epochs": 1, "steps": 1}
    options |= {"start_from": tmp_path / "earlier"}
    first = study("compare", tmp_path, **options)
    next(tmp_path.glob("runs/*/study.json")).unlink()
    assert "study-cnn" in first and study("compare", tmp_path, **options) == first
