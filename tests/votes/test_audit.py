import json
from collections import Counter, defaultdict

import numpy as np
import pytest
from PIL import Image
from simulated_votes import CLASSES, simulate

from fuzzykernels import tables
from fuzzykernels.audit import audit, run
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


def audited(folder, features, header, rows, **settings):
    np.save(folder / "x.npy", features)
    tables.write_csv(folder / "votes.csv", header, rows)
    found = audit(folder / "x.npy", folder / "out", labels=folder / "votes.csv", **settings)
    return found, read(folder / "out" / "labels.csv")


def test_a_constant_answer_says_nothing(tmp_path):
    random, truth = np.random.RandomState(0), [CLASSES[n % 3] for n in range(300)]
    votes = [(n, f"constant {k}", "ant") for n in range(300) for k in range(2)]
    for n, k in np.ndindex(300, 2):
        votes.append(
            (n, f"careful {k}", truth[n] if random.rand() < 0.9 else CLASSES[random.randint(3)])
        )
    found, rows = audited(tmp_path, random.randn(300, 8), ["image", "annotator", "label"], votes)
    assert share_right(rows, truth) > 0.9
    assert [each["annotator"][:7] for each in found["annotators"]] == ["constan"] * 2 + [
        "careful"
    ] * 2


@pytest.mark.parametrize("signal", [0, 1.5])
def test_a_poor_image_model_spoils_no_label_and_is_recorded(tmp_path, signal):
    truth = np.arange(300) % 4
    features = signal * np.eye(12)[truth] + np.random.RandomState(0).randn(300, 12)
    found, _ = audited(tmp_path, features, ["image", "label"], enumerate(truth.tolist()))
    stored = json.loads((tmp_path / "out" / "audit.json").read_text())
    assert found["changed"] == 0 and stored["image_model"] == found["image_model"]
    assert (found["image_model"]["agreement"] > 0.4) == bool(signal)
    assert (stored["format"], stored["settings"]["backbone"]) == (1, "features")


@pytest.mark.parametrize("seed", range(4))
def test_votes_near_chance_do_not_all_go_to_one_class(tmp_path, seed):
    random = np.random.RandomState(seed)
    votes = [(n, random.choice(["a", "b"])) for n in range(60) for _ in range(1 + 2 * (n % 4 == 0))]
    _, rows = audited(tmp_path, random.randn(60, 8), ["image", "label"], votes)
    assert np.mean([(int(row["image"]), row["label"]) in votes for row in rows]) > 0.9


def test_a_good_image_model_mends_single_labels(tmp_path):
    random, truth = np.random.RandomState(0), np.arange(600) % 6
    given = np.where(np.arange(600) % 11 == 0, (truth + random.randint(1, 6, 600)) % 6, truth)
    features = 5 * np.eye(12)[truth] + random.randn(600, 12)
    _, rows = audited(tmp_path, features, ["image", "label"], enumerate(given.tolist()))
    assert share_right(rows, list(map(str, truth))) > 0.98


def test_a_split_vote_has_a_doubt_near_a_half(tmp_path):
    random, truth = np.random.RandomState(0), np.arange(200) % 3
    counts = np.array([random.multinomial(50, 0.02 + 0.94 * np.eye(3)[each]) for each in truth])
    counts[[0, 3, 6]] = [(24, 26, 0), (25, 21, 0), (6, 6, 0)]
    features, table = 9 * np.eye(8)[truth] + random.randn(200, 8), enumerate(counts.tolist())
    rows = ([n, *each] for n, each in table)
    _, rows = audited(tmp_path, features, ["image", *"abc"], rows, label_format="wide-counts")
    assert all(0.25 < float(rows[n]["doubt"]) < 0.6 for n in (0, 3, 6))
    assert [row["image"] for row in rows if row["tied"]] == ["6"]
    assert max(float(row["doubt"]) for row in rows[7:]) < 0.01


@pytest.mark.parametrize(("votes", "memory"), [(3, 2**40), (1, 2**28)])
def test_what_is_too_large_is_refused_before_any_feature(tmp_path, monkeypatch, votes, memory):
    monkeypatch.setattr("fuzzykernels.audit.run.whole_graph", None)
    monkeypatch.setattr("fuzzykernels.machine.memory", lambda device: memory)
    rows = ([n, who, n % 4000] for n in range(9000) for who in "pqr"[:votes])
    with pytest.raises(UserError, match="merge classes"):
        audited(tmp_path, np.arange(9000.0)[:, None], ["image", "annotator", "label"], rows)


def test_a_leftover_that_is_edited_during_the_audit_is_kept(crowd, tmp_path, monkeypatch):
    out = tmp_path / "out"
    audit(crowd.data, out, labels=crowd.file)
    (out / "report.html").unlink()
    describe = run.whole_graph

    def edit_meanwhile(*arguments):
        (out / "labels.csv").write_text("mine")
        return describe(*arguments)

    monkeypatch.setattr(run, "whole_graph", edit_meanwhile)
    audit(crowd.data, out, labels=crowd.file)
    assert "mine" in {path.read_text("utf-8") for path in out.iterdir()}
