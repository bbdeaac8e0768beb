"""A score rests on people's labels that no model has learnt, and says what it is of."""

import shutil

import numpy as np
import pytest
import torch

from fuzzykernels.audit import audit
from fuzzykernels.cli import main
from fuzzykernels.data import check
from fuzzykernels.errors import UserError
from fuzzykernels.scores import with_intervals
from fuzzykernels.train import select


def labels(desk, count, name="votes.csv", **columns):
    rows = [
        {"image": n, "label": "ab"[n % 2]} | {k: f(n) for k, f in columns.items()}
        for n in range(count)
    ]
    return desk.write(name, rows)


def having(splits, *wanted):
    return {image for image, split in splits.items() if split in wanted}


@pytest.mark.parametrize("count", [30, 200], ids=["folds", "hold-out"])
def test_what_any_earlier_run_has_learnt_is_not_scored(desk, count):
    values, learnt, held, start = desk.features(2 * count), set(), set(), None
    for turn, size in enumerate((count, count + 8, 2 * count)):
        order = np.roll(np.arange(size), 2 * turn)  # The rows move, and keep their classes.
        np.save("x.npy", values[order])
        desk.train(run := f"run{turn}", labels=labels(desk, size), start_from=start, seed=turn)
        scored = {order[int(image)] for image in desk.scored(run)}
        assert scored and not scored & learnt and held <= scored
        learnt |= {order[int(image)] for image in having(desk.splits(run), "train", "val")}
        held, start = scored - learnt, run
    assert count < 100 or len(held) == pytest.approx(size / 10, abs=2)


def test_with_nothing_honest_left_the_cure_gives_a_score(desk, capsys):
    desk.features(60)
    desk.train("first", labels=labels(desk, 20))
    flags = ["--labels", "votes.csv", "--start-from", "first", "--epochs", "1", "--out", "second"]
    assert main(["train", "supervised", "x.npy", *flags]) == 0
    assert "write `test` in their column `split`" in capsys.readouterr().out
    assert not desk.scored("second")
    labels(desk, 30, split=lambda n: "test" * (n >= 15))
    desk.train("third", labels="votes.csv", start_from="second")
    assert desk.scored("third").keys() == set(map(str, range(20, 30)))


def test_an_audit_s_guesses_are_not_scored_and_echo_no_scored_label(desk):
    desk.features(300)
    audit("x.npy", "audit", labels=labels(desk, 100))
    desk.train("run", labels="audit/labels.csv")
    assert len(scored := desk.scored("run")) == 10 and max(map(int, scored)) < 100
    assert len(having(desk.splits("run"), "train")) > 250

    # With a twin beside it, an image's vote would decide the twin's guess.
    values, votes = desk.features(200, 64), desk.random.choice(["a", "b"], 200)
    np.save("x.npy", np.concatenate([values, values + 0.01]))
    audit("x.npy", "twins", labels=desk.write("votes.csv", [("image", "label"), *enumerate(votes)]))
    rows = desk.read("twins/labels.csv")
    echoes = [rows[n + 200]["label"] == votes[n] for n in range(200) if not rows[n]["learnt"]]
    assert len(echoes) == 20 and np.mean(echoes) < 0.8


def test_groups_and_a_test_split_outlast_an_audit_and_a_review(desk):
    desk.features(200)
    columns = {"patient": lambda n: f"p{n // 4}", "split": lambda n: "test" * (n >= 180)}
    audit("x.npy", "audit", labels=labels(desk, 200, **columns), groups="patient")
    desk.train("first", "foc-light", labels="audit/labels.csv")
    rows = desk.review("first", "reviewed.csv", "a")
    assert [row["group"] for row in rows.values()] == [f"p{n // 4}" for n in range(200)]
    desk.train("second", labels="reviewed.csv")
    assert desk.scored("second") == {str(n): "ab"[n % 2] for n in range(180, 200)}
    splits = desk.splits("second")
    assert len({(int(image) // 4, split) for image, split in splits.items()}) == 50


def test_new_images_of_a_learnt_group_are_not_scored(desk):
    desk.features(240)
    desk.train("first", labels=labels(desk, 120, patient=lambda n: n % 40), groups="patient")
    desk.train("second", labels=labels(desk, 240, patient=lambda n: n % 40), start_from="first")
    first, second = ({int(image) % 40 for image in desk.scored(run)} for run in ("first", "second"))
    assert first == second


@pytest.mark.parametrize("scoring", ["hold-out", "cross-validation"])
def test_copies_stay_on_one_side(desk, scoring):
    np.save("x.npy", desk.features(60, 256).repeat(4, 0))
    votes = desk.random.choice(["a", "b"], 60).repeat(4)
    desk.write("votes.csv", [("image", "label"), *enumerate(votes)])
    metrics = desk.train("run", labels="votes.csv", scoring=scoring, steps=20)
    assert len({(int(image) // 4, split) for image, split in desk.splits("run").items()}) == 60
    assert metrics["images"] == 24 if scoring == "hold-out" else metrics["accuracy"] < 75


def test_a_copy_of_a_test_image_does_not_train(desk):
    desk.pictures(f"{s}/{c}/{n}.png" for s in ("train", "test") for c in "ab" for n in range(4))
    shutil.copy("images/test/a/0.png", "images/train/a/copy.png")
    metrics = desk.train("run", data="images")
    assert having(desk.splits("run"), "excluded") == {"train/a/copy.png"}
    assert metrics["images"] == 8 and "train/a/copy.png" in metrics["warnings"][0]


@pytest.mark.parametrize(
    ("title", "names"),
    [
        ("split", ["train", "val", "test"]),
        ("Usage", ["Training", "PublicTest", "PrivateTest"]),
        ("Set", ["", "Validation", "TEST set"]),
        (None, ["train", "valid", "test"]),
        (None, ["site/training", "site/val", "site/testing"]),
    ],
)
def test_splits_in_a_column_or_in_folders_are_kept(desk, title, names):
    files = [f"{'' if title else names[n % 3] + '/'}{n}.png" for n in range(24)]
    desk.pictures(files)
    rows = [{"image": name, "species": "ab"[n % 2]} for n, name in enumerate(files)]
    desk.write(
        "votes.csv", [row | ({title: names[n % 3]} if title else {}) for n, row in enumerate(rows)]
    )
    desk.train("run", data="images", labels="votes.csv")
    assert desk.splits("run") == dict(zip(files, ["train", "val", "test"] * 8, strict=True))
    assert set(select("images", 8, labels="votes.csv", backbone="study-cnn")) == set(files[::3])


@pytest.mark.parametrize(
    ("table", "message"),
    [
        ("image,label,split\na.png,x,train\nb.png,y,tset", r"name no split.*\n  line 3: 'tset'"),
        ("image,label,split\na.png,x,0\nb.png,y,1", "name no split"),
        ("image,label,split\na.png,x,train\na.png,y,test", "two splits"),
        ("image,label,split\na.png,x,train\nc.png,y,train", "under test/ whose split is train"),
    ],
)
def test_a_doubtful_split_is_asked_about(desk, table, message):
    desk.pictures(["a.png", "b.png", "test/c.png"])
    (desk.folder / "votes.csv").write_text(table)
    with pytest.raises(UserError, match=message):
        desk.train("run", data="images", labels="votes.csv")


def test_votes_are_scored_on_a_share_of_all_and_the_disputed_apart(desk):
    desk.features(400)
    counts = [(3, 0), (0, 3), (2, 1), (1, 2)]
    desk.write("votes.csv", [("image", "a", "b"), *((n, *counts[n % 4]) for n in range(400))])
    metrics = desk.train("run", labels="votes.csv", label_format="wide-counts")
    assert np.bincount([int(image) % 4 for image in desk.scored("run")]).tolist() == [10] * 4
    assert "random hold-out" in metrics["describes"] and "disputed" in metrics["describes"]
    assert (metrics["images"], metrics["disputed"]["images"]) == (40, 200)
    assert check("x.npy", labels="votes.csv", label_format="wide-counts")["scored"] == "holdout"


def test_a_cross_validated_score_claims_the_labelled_images_alone(desk):
    desk.features(80)
    metrics = desk.train("run", "foc-light", labels=labels(desk, 30))
    claim = "those images alone, and not the collection"
    assert claim in metrics["describes"] and claim in (desk.folder / "run/report.html").read_text()
    assert metrics["overcluster"].keys() == {"macro_f1_train_map", "clusters_used", "intervals"}
    more = desk.train("more", "foc-light", labels=labels(desk, 40), scoring="cross-validation")
    assert {"macro_f1_eval_map", "macro_f1_kmeans", "purity"} <= more["overcluster"].keys()


def test_a_class_that_cannot_be_scored_is_no_zero():
    scores = with_intervals(torch.tensor([0, 0, 1, 1] * 9), torch.tensor([0, 0, 1, 2] * 9))
    assert scores["macro_f1"] == pytest.approx(100 * (1 + 2 / 3) / 2)
    assert scores["intervals"]["macro_f1"][0] > 65
