import csv
import json
import shutil

import pytest
import torch
from PIL import Image

from fuzzykernels import formats, tables
from fuzzykernels.data import check
from fuzzykernels.errors import UserError
from fuzzykernels.report import report, review
from fuzzykernels.train import train
from fuzzykernels.trainer.run_folder import RunFolder


@pytest.fixture
def decide(voted, tmp_path):
    def write(*clusters, **changes):
        content = {"format": 1, "run": voted.content["run"], "clusters": clusters} | changes
        (tmp_path / "decisions.json").write_text(json.dumps(content))
        return tmp_path / "decisions.json"

    return write


def test_sure_labels_yield_only_to_a_new_class_and_if_shown(voted, decide, read_labels, tmp_path):
    split, moved = voted.content["clusters"][:2]
    other = next(name for name in voted.content["classes"] if name != moved["mapped"])
    shown = split["typical"][::2]
    path = decide(
        {"cluster": split["number"], "class": " new ", "shown": shown},
        {"cluster": moved["number"], "class": other, "shown": moved["typical"]},
    )
    seen, changed = {voted.content["images"][str(row)]["name"] for row in shown}, 0
    result = review(voted.run, path, tmp_path / "out.csv")
    rows = read_labels(tmp_path / "out.csv")
    assert rows.keys() == voted.truth.keys()
    for name, row in rows.items():
        is_sure = int(name.removesuffix(".png").rpartition(" ")[2]) < 10
        expected = (voted.truth[name], "votes") if is_sure else ("", "none")
        if int(row["cluster"]) == split["number"] and (
            not is_sure or (name in seen and expected[0] == split["mapped"])
        ):
            changed += is_sure
            expected = ("new", "cluster")
        elif int(row["cluster"]) == moved["number"] and not is_sure:
            expected = (other, "cluster")
        assert (row["label"], row["source"]) == expected
    assert sum(result["labels"].values()) == 160
    assert (result["sure_changed"], result["new_classes"]) == (changed, ["new"])


def test_consistency_counts_the_images_shown(voted, decide, tmp_path):
    a, b, c = voted.content["clusters"][:3]
    path = decide(
        {"cluster": a["number"], "shown": a["typical"][:4], "struck": a["typical"][:1]},
        {"cluster": b["number"], "shown": b["typical"][:2], "class": "no fit"},
        {"cluster": c["number"], "shown": c["typical"][:2], "rejected": True},
    )
    result = review(voted.run, path, tmp_path / "out.csv", leftover="no fit")
    scores = [result["consistency"][key] for key in ("shown", "overall", "mean")]
    assert scores == pytest.approx([8, 62.5, 175 / 3])
    assert result["consistency_without_leftover"]["overall"] == 50
    assert result["without_class"] == [a["number"]]
    with pytest.raises(UserError, match="--leftover is 'nofit'"):
        review(voted.run, path, tmp_path / "other.csv", leftover="nofit")


def test_both_tables_hold_no_formula_and_read_back(voted, decide, tmp_path):
    cluster = voted.content["clusters"][0]
    path = decide({"cluster": cluster["number"], "class": "@é", "shown": cluster["typical"]})
    out, table = tmp_path / "out.csv", tmp_path / "ecotaxa_review.tsv"
    counts = review(voted.run, path, out, ecotaxa=table)["labels"]
    assert table.read_bytes().startswith(b"\xef\xbb\xbfimg_file_name\tobject_id\t")
    for file, separator in ((out, ","), (table, "\t")):
        rows = list(csv.reader(file.read_text("utf-8-sig").splitlines(), delimiter=separator))
        assert not any(cell.startswith(("=", "@")) for row in rows for cell in row)
        assert (
            {"@é"}
            < set(check(voted.images, labels=file)["classes"])
            <= {"@é", *voted.truth.values()}
        )
    assert rows[1] == ["[t]"] * 6 and len(rows) == 2 + counts["cluster"] + counts["votes"]
    validated = counts["votes"] + len(cluster["typical"])
    assert check(voted.images, labels=table)["certain"] == validated


def test_an_ecotaxa_export_keeps_its_object_ids(voted, tmp_path):
    header = [
        "img_file_name",
        "object_id",
        "object_annotation_category",
        "object_annotation_status",
    ]
    rows = [
        (name, f"object-{at}", label, "predicted" if at % 2 else "validated")
        for at, (name, label) in enumerate(voted.truth.items())
    ]
    tables.write_csv(export := tmp_path / "export.tsv", header, rows, "\t")
    run = tmp_path / "run"
    train("foc-light", voted.images, run, labels=export, start_from=voted.run, epochs=1, steps=2)
    identity = (run / "report.html").read_text("utf-8").split('"run": "')[1][:32]
    used = {row.split(",")[-3] for row in (run / "predictions.csv").read_text().splitlines()[1:]}
    clusters = [{"cluster": int(number), "class": "new"} for number in used]
    formats.write_json(tmp_path / "d.json", {"run": identity, "clusters": clusters})
    review(run, tmp_path / "d.json", tmp_path / "out.csv", ecotaxa=tmp_path / "back.tsv")
    back = [line.split("\t")[1:] for line in (tmp_path / "back.tsv").read_text().splitlines()[2:]]
    assert sorted(back) == sorted(
        [[f"object-{at}", "new", "predicted", "", ""] for at in range(1, 160, 2)]
    )


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"run": "0" * 32}, "belongs to another run"),
        ({"format": 3}, "has format 3"),
        ({"format": "1"}, "damaged: its format is '1'"),
        ({"clusters": None}, "not a file of decisions"),
        ({"clusters": [7]}, "entry 1 has a field"),
        ({"clusters": [{"cluster": "N", "label": "x"}]}, "entry 1 has a field"),
        ({"clusters": [{"cluster": 99}]}, "cluster 99, which has no images"),
        ({"clusters": [{"cluster": "N"}] * 2}, "entry 2 repeats"),
        ({"clusters": [{"cluster": "N", "struck": [-1]}]}, "image -1, which is not in"),
        ({"clusters": [{"cluster": "N", "merged_into": "N"}]}, "form a ring"),
    ],
)
def test_wrong_decisions_are_refused(voted, decide, tmp_path, changes, cause):
    path = decide(**changes)
    path.write_text(path.read_text().replace('"N"', str(voted.content["clusters"][0]["number"])))
    with pytest.raises(UserError, match=cause):
        review(voted.run, path, tmp_path / "out.csv")
    assert list(tmp_path.iterdir()) == [path]


def test_a_cut_file_is_refused_and_no_file_is_replaced(voted, decide, tmp_path):
    path = decide()
    with pytest.raises(UserError, match="not as `review` wrote it"):
        review(voted.run, path, tmp_path / "out.csv", ecotaxa=path)
    path.write_text(path.read_text()[:-5])
    with pytest.raises(UserError, match="is damaged"):
        review(voted.run, path, tmp_path / "out.csv")


def test_swapped_arguments_are_named(voted, decide, tmp_path):
    with pytest.raises(UserError, match="give the run first"):
        review(decide(), voted.run, tmp_path / "out.csv")


@pytest.mark.parametrize(("link", "decided"), [({}, 0), ({"lends": True}, 2)])
def test_a_merged_cluster_lends_its_class_if_it_says_so(voted, decide, tmp_path, link, decided):
    numbers = [each["number"] for each in voted.content["clusters"]]
    entry = {"cluster": numbers[0], "class": "new", "merged_into": numbers[1]} | link
    path = decide(entry, format=1 + len(link))
    result = review(voted.run, path, tmp_path / "out.csv")
    assert len(numbers) - result["undecided"] == decided


def test_a_wrong_file_is_refused_before_the_images_are_read(voted, decide, tmp_path):
    with pytest.raises(UserError, match="not a file of decisions"):
        review(voted.run, decide(clusters=None), tmp_path / "out.csv", data=tmp_path / "missing")


def test_report_is_made_again_from_moved_data_and_from_no_other(voted, tmp_path):
    run = shutil.copytree(voted.run, tmp_path / "run")
    moved = shutil.copytree(voted.images, tmp_path / "moved")
    (run / "report.html").unlink()
    assert report(run, data=moved).read_bytes() == (voted.run / "report.html").read_bytes()
    for path in moved.iterdir():
        Image.new("L", (8, 8)).save(path)
    with pytest.raises(UserError, match="is not the data"):
        report(run, data=moved)
    with pytest.raises(UserError, match="it is no run"):
        report(moved)


def test_a_run_starts_from_earlier_weights_class_by_class(voted, tmp_path):
    renamed = {name: "!" if label == "=1+1" else label for name, label in voted.truth.items()}
    tables.write_csv(tmp_path / "labels.csv", ["image", "label"], renamed.items())
    still = {"labels": tmp_path / "labels.csv", "epochs": 1, "steps": 1, "learning_rate": 1e-9}
    train("supervised", voted.images, tmp_path / "run", start_from=voted.run, **still)
    old, new = (RunFolder(run).read_network()[0] for run in (voted.run, tmp_path / "run"))
    torch.testing.assert_close(new.backbone[0].weight, old.backbone[0].weight)
    torch.testing.assert_close(new.heads.weight[1:], old.heads.weight[[0, 2, 3]])
    for change, cause in [
        ({"backbone": "study-cnn"}, "do not fit"),
        ({"start_from": tmp_path}, "no finished run"),
    ]:
        with pytest.raises(UserError, match=cause):
            train(
                "supervised",
                voted.images,
                tmp_path / "b",
                **still | {"start_from": voted.run} | change,
            )
    assert not (tmp_path / "b").exists()
