import json
from collections import Counter, defaultdict

import numpy as np
import pytest
from PIL import Image
from simulated_votes import CLASSES, simulate

from fuzzykernels import tables
from fuzzykernels.audit import audit
from fuzzykernels.cli import main
from fuzzykernels.data import check
from fuzzykernels.data.labels.text import clean
from fuzzykernels.errors import UserError


def read(path):
    return [{key: clean(cell) for key, cell in row.items()} for row in tables.read_csv(path)]


def counted(votes):
    counts = defaultdict(Counter)
    for image, _, label in votes:
        counts[image][label] += 1
    return counts


def share_right(rows, truth):
    return np.mean([row["label"] == truth[int(row["image"])] for row in rows])


@pytest.fixture(scope="module")
def crowd(tmp_path_factory):
    crowd = simulate(folder := tmp_path_factory.mktemp("crowd"))
    crowd.out, before = folder / "audit", crowd.file.read_bytes()
    crowd.found = audit(crowd.data, crowd.out, labels=crowd.file)
    assert crowd.file.read_bytes() == before
    return crowd


def test_the_consensus_beats_the_majority_and_names_the_careless(crowd):
    counts = counted(crowd.votes)
    majority = np.mean([each.most_common(1)[0][0] == crowd.truth[n] for n, each in counts.items()])
    assert majority < 0.85
    assert share_right(read(crowd.out / "labels.csv"), crowd.truth) > 0.97
    annotators = read(crowd.out / "annotators.csv")
    assert annotators[0]["annotator"] == "<b>careless"
    for row in annotators:
        hits = [label == crowd.truth[n] for n, who, label in crowd.votes if who == row["annotator"]]
        assert int(row["votes"]) == len(hits)
        assert float(row["low"]) < np.mean(hits) < float(row["high"])
    assert annotators[-1]["usual_confusions"].startswith("bee as ant")
    pair = crowd.found["confusions"][0]
    assert {pair["class"], pair["other_class"]} == {"ant", "bee"}
    assert "<b>careless" not in (crowd.out / "report.html").read_text("utf-8")


def test_a_label_is_people_s_only_if_all_of_them_gave_it(crowd, tmp_path):
    counts = counted(crowd.votes)
    audit(crowd.data, tmp_path / "again", labels=crowd.out / "labels.csv")
    for folder in (crowd.out, tmp_path / "again"):
        for row in read(folder / "labels.csv"):
            own = counts[int(row["image"])]
            if row["source"] == "votes":
                assert set(own) == {row["label"]}
            else:
                assert (row["source"], json.loads(row["people_voted"] or "{}")) == ("model", own)
    report = check(crowd.data, labels=crowd.out / "labels.csv")
    assert (report["certain"], set(report["classes"])) == (360, set(CLASSES))


def test_anonymous_counts_need_no_annotators(crowd, tmp_path):
    rows = ([n, *(each[name] for name in CLASSES)] for n, each in counted(crowd.votes).items())
    tables.write_csv(file := tmp_path / "counts.csv", ["image", *CLASSES], rows)
    assert audit(crowd.data, tmp_path / "out", labels=file)["annotators"] == []
    assert share_right(read(tmp_path / "out" / "labels.csv"), crowd.truth) > 0.96


def test_images_in_the_wrong_folder_are_doubted_most(tmp_path, capsys):
    random, misplaced = np.random.RandomState(0), {3, 22, 41}
    for number in range(60):
        pixels = random.randint(0, 40, (16, 16)).astype(np.uint8)
        (pixels if number % 2 else pixels.T)[6:10] = 220
        folder = tmp_path / "images" / ("upright", "flat")[(number + (number in misplaced)) % 2]
        folder.mkdir(parents=True, exist_ok=True)
        Image.fromarray(pixels).save(folder / f"{number:02}.png")
    flags = ["--out", str(out := tmp_path / "out"), "--backbone", "small-cnn"]
    assert main(["audit", str(tmp_path / "images"), *flags]) == 0
    assert "the consensus changes 3" in capsys.readouterr().out
    rows = sorted(read(out / "labels.csv"), key=lambda row: -float(row["doubt"]))
    assert {int(row["image"][-6:-4]) for row in rows[:3]} == misplaced
    assert float(rows[2]["doubt"]) > 0.5 > float(rows[3]["doubt"])


@pytest.mark.parametrize("labels", [["a", "b"], ["a", "a", "a", "b"], list("abcdef")])
def test_a_handful_of_votes_stand(crowd, tmp_path, labels):
    tables.write_csv(file := tmp_path / "few.csv", ["image", "label"], enumerate(labels))
    audit(crowd.data, tmp_path / "out", labels=file)
    rows = read(tmp_path / "out" / "labels.csv")
    assert [row["label"] for row in rows[: len(labels)]] == labels
    assert all(0 <= float(row[key]) <= 1 for row in rows for key in ("probability", "doubt"))


def test_refusals_name_their_cause(crowd, tmp_path):
    with pytest.raises(UserError, match="not an empty folder"):
        audit(crowd.data, crowd.out, labels=crowd.file)
    with pytest.raises(UserError, match="two classes or more"):
        audit(crowd.data, tmp_path / "out")
    assert not (tmp_path / "out").exists()
