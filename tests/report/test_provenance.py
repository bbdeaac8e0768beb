"""Rounds of review on random exports, each imported into a model of EcoTaxa's server."""

import csv
import random
from collections import Counter

import numpy as np
import pytest
from PIL import Image

from fuzzykernels.report.finished import FinishedRun
from fuzzykernels.report.reviewing.applying import apply_review
from fuzzykernels.report.reviewing.decisions import Decision
from fuzzykernels.tables import write_csv
from fuzzykernels.trainer.methods import parse_request
from fuzzykernels.trainer.run_data import load_data

COUNT, CLUSTERS, CLASSES = 48, 4, ["egg", "larva", "fibre"]
STATUSES = ["validated", "dubious", "predicted", "discarded", ""]
HEADER = ["img_file_name", "object_id", "object_annotation_status", "object_annotation_category"]


@pytest.fixture(scope="module")
def images(tmp_path_factory):
    folder = tmp_path_factory.mktemp("objects")
    for number in range(COUNT):
        Image.new("L", (8, 8), number).save(folder / f"{number:02d}.png")
    return folder


def run_on(images, labels, chance, **settings):
    """A finished run with random clusters, as ``review`` reads nothing else of its network."""
    request = parse_request({"method": "foc", "labels": labels, "image_size": 8, **settings})
    data = load_data(images, request, lambda text: None)
    cluster = np.array([chance.randrange(CLUSTERS) for _ in range(COUNT)])
    mapped = [chance.randrange(len(data.classes)) for _ in range(CLUSTERS)]
    predictions = (None, None, None, cluster, None, mapped, None)
    return FinishedRun(None, images, "images", data, request, "", *predictions)


def decide(run, chance):
    decisions = {}
    for number in chance.sample(range(CLUSTERS), chance.randint(1, CLUSTERS)):
        shown = {row for row in np.flatnonzero(run.cluster == number) if chance.random() < 0.3}
        struck = {row for row in shown if chance.random() < 0.3}
        label = chance.choice([*CLASSES, "", "new", f"new {chance.random():.3f}"])
        decisions[number] = Decision("", label, chance.random() < 0.15, None, shown, struck)
    return decisions


@pytest.mark.parametrize("seed", range(60))
def test_nothing_unseen_is_changed_or_validated(images, tmp_path, read_labels, seed):
    chance = random.Random(seed)
    ids = [f"-object {number}" for number in range(COUNT)]
    server = {
        ids[n]: ("validated", CLASSES[n % 3])
        if n < 24
        else (chance.choice(STATUSES), chance.choice(CLASSES))
        for n in range(COUNT)
    }
    rows = [(f"{n:02d}.png", ids[n], *server[ids[n]]) for n in range(COUNT)]
    write_csv(labels := tmp_path / "export.tsv", HEADER, rows, "\t")
    exported, ever_seen, by_people, struck = dict(server), set(), set(ids), set()
    for turn in range(chance.randint(1, 3)):
        budget = {"labeled": chance.randint(10, 14)} if chance.random() < 0.5 else {}
        run = run_on(images, labels, chance, fuzzy_labels=chance.random() < 0.3, **budget)
        decisions, table = decide(run, chance), tmp_path / f"{turn}.tsv"
        result = apply_review(run, decisions, labels := tmp_path / f"{turn}.csv", table, None)
        seen = {ids[row] for each in decisions.values() for row in each.shown - each.struck}
        ever_seen |= seen

        before = dict(server)
        for row in list(csv.reader(table.read_text("utf-8-sig").splitlines(), delimiter="\t"))[2:]:
            assert row[1] == ids[int(row[0][:2])] and row[4:] == ["", ""]
            server[row[1]] = (row[3], row[2])
        for name, (status, label) in server.items():
            if before[name][0] in ("validated", "dubious") and (status, label) != before[name]:
                assert name in seen and label != before[name][1] and status == "validated"
            if status == "validated" and exported[name] != (status, label):
                assert name in ever_seen

        written = {row["object_id"]: row for row in read_labels(labels).values()}
        assert list(written) == ids
        now = {name for name, row in written.items() if row["source"] == "votes"}
        struck |= {ids[row] for each in decisions.values() for row in each.struck}
        assert now <= by_people | struck  # A strike brings back the vote under a cluster's label.
        assert all(written[name]["label"] == exported[name][1] for name in now)
        lost = Counter(exported[name][0] for name in by_people - now)
        assert lost["validated"] == result["sure_changed"]
        assert {name for name in by_people - now if exported[name][0] in STATUSES[:2]} <= seen
        by_people = now


def test_a_clusters_label_stays_predicted_and_can_be_mended(images, tmp_path, read_labels):
    rows = [(f"{n:02d}.png", CLASSES[n % 3]) for n in range(24)]
    rows += [("47.png", "egg"), ("47.png", "larva")]
    write_csv(labels := tmp_path / "votes.csv", ["image", "label"], rows)
    for turn, label in enumerate(["egg", "", "fibre"]):
        run, table = run_on(images, labels, random.Random(turn)), tmp_path / f"{turn}.tsv"
        decisions = dict.fromkeys(range(CLUSTERS), Decision(label=label))
        apply_review(run, decisions, labels := tmp_path / f"{turn}.csv", table, None)
        row = read_labels(labels)["47.png"]
        assert (row["label"], row["source"]) == (label or "egg", "cluster")
        assert row["people_voted"] == '{"egg": 1, "larva": 1}'
        assert table.read_text("utf-8-sig").count("predicted") == 24
