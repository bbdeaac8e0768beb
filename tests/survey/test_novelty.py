import shutil

import numpy as np
import pytest
from sklearn.metrics import roc_auc_score

from fuzzykernels.report.finished import FinishedRun
from fuzzykernels.report.page.clusters import describe_clusters
from fuzzykernels.train import predict, select, train


def test_an_unlabelled_class_is_novel_and_the_weights_alone_say_so(survey, tmp_path, read_csv):
    stored = np.array([float(row["novelty"]) for row in read_csv(survey.run / "predictions.csv")])
    assert stored.min() >= 0 and stored.max() <= 1
    assert roc_auc_score(survey.truth == 3, stored) > 0.9
    shutil.copy(survey.run / "weights.safetensors", tmp_path)
    assert predict(tmp_path, survey.data)["novelty"] == pytest.approx(stored, abs=1e-3)

    random = np.random.RandomState(5)
    np.save(tmp_path / "new.npy", survey.points + 0.5 * random.randn(1200, 40))
    assert (
        roc_auc_score(survey.truth == 3, predict(tmp_path, tmp_path / "new.npy")["novelty"]) > 0.9
    )


def test_the_report_starts_with_its_clusters(survey):
    run = FinishedRun.open(survey.run, None, None, print)
    clusters = describe_clusters(run)
    shares = [(survey.truth[run.cluster == each["number"]] == 3).mean() for each in clusters]
    flags = [each["is_novel"] for each in clusters]
    assert flags[0] and shares[0] > 0.9 and flags == sorted(flags, reverse=True) and not flags[-1]
    assert all(flag for flag, share in zip(flags, shares, strict=True) if share > 0.9)


def test_the_next_picks_find_it(survey):
    picks = select(survey.data, 4, labels=survey.labels, label_column="label")
    assert 3 in survey.truth[list(map(int, picks))] and len(set(picks)) == 4


def test_a_later_round_starts_from_weights_that_hold_it(survey, tmp_path):
    given = {"labels": survey.labels, "label_column": "label", "epochs": 1, "steps": 1}
    train("supervised", survey.data, tmp_path, start_from=survey.run, **given)
    assert all(0 <= each <= 1 for each in predict(tmp_path, survey.data)["novelty"])
