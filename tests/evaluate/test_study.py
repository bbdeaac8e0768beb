import csv
import json
import statistics

import pytest

from fuzzykernels.cli import main
from fuzzykernels.errors import UserError
from fuzzykernels.evaluate import STUDIES, study
from fuzzykernels.evaluate.plans import Arm, Plan
from fuzzykernels.train.settings import Settings


def test_a_study_tabulates_its_runs_and_skips_finished_ones(tmp_path, monkeypatch, capsys):
    arm = Arm("Few, small", "foc-light", "syn-ce-fuzzy", {"batch_size": 8, "labeled": 60}, 94.29)
    monkeypatch.setitem(STUDIES, "tiny", lambda data: Plan([arm], ""))
    command = ["study", "tiny", "--out", str(tmp_path), "--epochs", "1", "--seeds", "3", "4"]
    assert main(command) == 0
    table = capsys.readouterr().out

    paths = sorted(tmp_path.glob("runs/*/metrics.json"))
    runs = [json.loads(path.read_text()) for path in paths]
    best = [max(run["macro_f1"], run["overcluster"]["macro_f1_eval_map"]) for run in runs]
    assert f"| {statistics.mean(best):.1f} ± {statistics.stdev(best):.1f} | 94.3 |" in table
    assert table == (tmp_path / "results.md").read_text("utf-8")
    rows = list(csv.DictReader((tmp_path / "results.csv").read_text().splitlines()))
    assert [float(row["as_published"]) for row in rows] == pytest.approx(best, abs=1e-3)

    assert main(command) == 0
    printed = capsys.readouterr()
    assert printed.out == table and printed.err.count("already finished") == 2


@pytest.mark.parametrize(
    ("name", "data", "rows"),
    [("syn-ce", None, 6), ("foc-ablation", None, 5), ("foc-ablation", ".", 6)],
)
def test_every_row_has_valid_settings_and_a_folder_of_its_own(name, data, rows):
    arms = STUDIES[name](data).arms
    assert len({arm.folder for arm in arms}) == rows
    assert len({(arm.data, Settings(method=arm.method, **arm.settings)) for arm in arms}) == rows


def test_mistakes_are_named(tmp_path):
    with pytest.raises(UserError, match="choose from syn-ce"):
        study("synce", tmp_path)
    with pytest.raises(UserError, match="drop --data"):
        study("syn-ce", tmp_path, data=".")
