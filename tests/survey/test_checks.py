"""`select --random`, and the scores and counts that rest on its checks."""

import json
from collections import Counter

import numpy as np
import pytest
from sklearn.metrics import f1_score
from survey.conftest import CLASSES, write

from fuzzykernels.cli import main
from fuzzykernels.errors import UserError
from fuzzykernels.survey import count, score, scoring
from fuzzykernels.survey.checks import Checks
from fuzzykernels.survey.collection import Collection
from fuzzykernels.train import select


@pytest.fixture(scope="module")
def collection(survey):
    return Collection.of_run(survey.run)


def true_scores(survey, collection):
    truth = np.array(CLASSES)[survey.truth[survey.unlabelled]]
    predicted = np.array(collection.record.classes)[collection.predicted[survey.unlabelled]]
    macro_f1 = f1_score(truth, predicted, labels=CLASSES[:3], average="macro")
    return {"accuracy": 100 * (truth == predicted).mean(), "macro_f1": 100 * macro_f1}


def test_random_picks_are_unlabelled_evenly_spread_and_keep_their_order(survey):
    def picks(budget, **given):
        given |= {"labels": survey.labels, "label_column": "label"}
        return list(map(int, select(survey.data, budget, random=True, **given)))

    assert sorted(picks(1185)) == survey.unlabelled.tolist()
    assert picks(400)[:50] == picks(50) != picks(50, seed=1)
    assert min(Counter(row // 300 for row in picks(400)).values()) > 75
    assert picks(5, within="77") == [row for row in picks(1185) if "77" in str(row)][:5]
    with pytest.raises(UserError, match="1,185 to pick from"):
        picks(1186)


def test_the_intervals_hold_the_truth(survey, collection, monkeypatch):
    monkeypatch.setattr(scoring, "_DRAWS", 200)
    true, classes = (
        true_scores(survey, collection),
        (*collection.record.classes, "jelly", "unknown"),
    )
    labels, held = np.array([classes.index(CLASSES[kind]) for kind in survey.truth]), Counter()
    for seed in range(20):
        rows = np.random.RandomState(seed).choice(survey.unlabelled, 150, replace=False)
        intervals = scoring.scores_from(collection, Checks(rows, labels[rows], classes))[
            "intervals"
        ]
        for name, value in true.items():
            low, high = intervals[name]
            held[name] += low <= value <= high and high - low < 20
    assert min(held.values()) >= 17


def test_checking_everything_gives_the_exact_figures(survey, collection, tmp_path, capsys):
    checked = survey.checks(tmp_path / "all.csv", survey.unlabelled, str.upper)
    assert main(["score", str(survey.run), "--checked", str(checked), "--json"]) == 0
    found, true = json.loads(capsys.readouterr().out), true_scores(survey, collection)
    assert {name: found[name] for name in true} == pytest.approx(true)
    assert found["new_classes"] == {"JELLY": (survey.truth == 3).sum()}
    is_diatom = survey.truth[survey.unlabelled] == 2
    claimed = collection.predicted[survey.unlabelled] == collection.record.classes.index("Diatom")
    diatom = found["classes"]["Diatom"]
    assert diatom["precision"] == pytest.approx(100 * is_diatom[claimed].mean())
    assert diatom["intervals"]["recall"] == pytest.approx([100 * claimed[is_diatom].mean()] * 2)
    found = count(survey.run, groups="sample", checked=checked)
    table = found["counts"]
    assert table["count"] == table["low"] == table["high"] and not found["check_next"]


@pytest.mark.parametrize(
    ("pick", "message"),
    [
        (lambda survey, _: [*survey.unlabelled[::9], survey.labelled[0]], "learnt from 1 of"),
        (lambda survey, _: survey.unlabelled[:150], "lie together"),
        (lambda survey, _: survey.unlabelled[::90], "20 are the fewest"),
        (
            lambda survey, found: np.setdiff1d(found.confidence.argsort()[:40], survey.labelled),
            "no random",
        ),
        (
            lambda survey, found: np.setdiff1d(found.novelty.argsort()[-40:], survey.labelled),
            "no random",
        ),
        (
            lambda survey, found: np.setdiff1d(
                (found.predicted == 1).nonzero()[0], survey.labelled
            ),
            "no random",
        ),
    ],
)
def test_checks_that_would_mislead_are_refused(survey, collection, tmp_path, pick, message):
    with pytest.raises(UserError, match=message):
        score(survey.run, survey.checks(tmp_path / "checks.csv", pick(survey, collection)))


def test_other_mistakes_in_the_checks_are_named(survey, tmp_path):
    with pytest.raises(UserError, match="--checked is"):
        score(survey.run, tmp_path / "none.csv")
    with pytest.raises(UserError, match="is a class of the run"):
        score(survey.run, survey.checks(tmp_path / "other.csv", spell=lambda name: f"x{name}"))
    with pytest.raises(UserError, match="has 0 checked"):
        score(survey.run, write(tmp_path / "empty.csv", [("image", "label"), (20, ""), (21, "")]))
    votes = [("image", "label", "annotator"), (900, "jelly", "a"), (900, "Diatom", "b")]
    with pytest.raises(UserError, match="such as 900, have tied votes"):
        score(survey.run, write(tmp_path / "tied.csv", votes))


def errors(survey, table):
    true = Counter((f"s{row // 300}", CLASSES[kind]) for row, kind in enumerate(survey.truth))
    keys = list(zip(table["group"], table["class"], strict=True))
    found = dict(zip(keys, table["count"], strict=True))
    return sum(abs(found.get(key, 0) - true[key]) for key in {*true, *keys}), [
        true[k] for k in keys
    ]


def test_checks_correct_the_counts(survey, tmp_path, read_csv):
    plain = count(survey.run, out=(out := tmp_path / "counts.csv"), groups="sample")["counts"]
    assert {row["low"] + row["high"] for row in read_csv(out)} == {""} and sum(
        plain["count"]
    ) == 1200
    table = count(survey.run, out=out, groups="sample", checked=survey.checks(tmp_path / "c.csv"))[
        "counts"
    ]
    (before, _), (after, true) = errors(survey, plain), errors(survey, table)
    assert after < before / 3 and sum(table["count"]) == pytest.approx(1200, abs=1)
    assert ((table["low"] <= np.array(true)) & (np.array(true) <= table["high"])).mean() >= 0.85
    rows = read_csv(out)
    assert list(rows[0]) == ["group", "class", "count", "low", "high"]
    assert {row["class"] for row in rows} == {"'=copepod", *CLASSES[1:], "unknown"}
    assert out.with_suffix(".png").read_bytes().startswith(b"\x89PNG")
    out.write_text("mine")
    with pytest.raises(UserError, match="not as `count` wrote it"):
        count(survey.run, out=out, groups="sample")


def test_checks_may_favour_a_sample_and_the_others_come_next(survey, tmp_path):
    random = np.random.RandomState(2)
    rows = survey.unlabelled[random.rand(1185) < np.where(survey.unlabelled < 900, 0.4, 0.03)]
    checked = survey.checks(tmp_path / "uneven.csv", rows)
    assert count(survey.run, groups="sample", checked=checked)["check_next"][0] == "s3"
    with pytest.raises(UserError, match="lie together"):
        score(survey.run, checked)


def test_an_image_with_no_sample_is_refused(survey):
    with pytest.raises(UserError, match="no sample to 1,199 images"):
        count(survey.run, groups="^(7)$")
    with pytest.raises(UserError, match="no column"):
        count(survey.run, groups="station")


def test_checks_whose_names_fit_old_and_new_images_are_refused(survey, tmp_path):
    np.save(new := tmp_path / "new.npy", survey.points[::-1])
    with pytest.raises(UserError, match="may be of the run's images or of these"):
        count(survey.run, new, groups=".$", checked=survey.checks(tmp_path / "checks.csv"))
