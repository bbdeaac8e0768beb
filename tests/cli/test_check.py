import json
import sys

import pytest
from PIL import Image

from fuzzykernels.cli import main
from fuzzykernels.data import check
from fuzzykernels.errors import UserError


@pytest.fixture
def folder(tmp_path):
    """Ten images a class with four votes each, one image with three in four, and one with none."""
    rows = ["image,cat,dog", "20.png,3,1", "lost.png,4,0"]
    rows += [f"{number}.png,{'4,0' if number < 10 else '0,4'}" for number in range(20)]
    (tmp_path / "votes.csv").write_text("\n".join(rows))
    for number in range(22):
        Image.new("L", (8, 8), number).save(tmp_path / f"{number}.png")
    return tmp_path


def run(folder, *flags):
    return main(["check", str(folder), "--labels", str(folder / "votes.csv"), *flags])


def test_json_has_the_counts_and_a_missing_image_does_not_stop_them(folder, capsys):
    assert run(folder, "--json") == 0
    report = json.loads(capsys.readouterr().out)
    assert report == check(folder, labels=folder / "votes.csv")
    assert [report[key] for key in ("images", "certain", "fuzzy", "unlabeled")] == [22, 20, 1, 1]
    assert report["classes"] == ["cat", "dog"] and report["ready"]
    cats = {"certain": 10, "fuzzy": 1, "train": 10, "unlabeled": 1}
    assert report["per_class"]["cat"] == cats
    assert [p["places"] for p in report["problems"] if p["places"]] == [["line 3: lost.png"]]


def test_text_has_a_row_for_each_class(folder, capsys):
    assert run(folder, "--certain", "0.75", "--scoring", "hold-out") == 0
    lines = [line.split() for line in capsys.readouterr().out.splitlines()]
    assert ["class", "certain", "fuzzy", "train", "val", "unlabeled", "holdout"] in lines
    assert ["cat", "11", "0", "9", "1", "0", "1"] in lines
    assert ["(all)", "21", "0", "17", "2", "1", "2"] in lines


def test_every_problem_is_listed_at_once(folder, capsys):
    for number in range(30):
        (folder / f"bad-{number}.png").write_bytes(b"")
    with (folder / "votes.csv").open("a") as file:
        file.write("\n21.png,four,0")
    assert run(folder) == 1
    output = capsys.readouterr()
    assert all(f"bad-{number}.png" in output.out for number in range(30))
    assert "line 24: 'four' under cat" in output.out and "lost.png" in output.out
    assert "20 certain" in output.out and output.err.count("fuzzykernels: error:") == 1


def test_too_few_labels_are_counted_but_not_ready(folder):
    (folder / "votes.csv").write_text("image,label\n1,cat\n2,dog")
    assert check(folder, labels=folder / "votes.csv")["scored"] == "cross-validation"
    report = check(folder, labels=folder / "votes.csv", scoring="hold-out")
    assert report["certain"] == 2 and not report["ready"]
    assert "too few images" in report["problems"][-1]["message"]


def test_no_labels_at_all(folder):
    report = check(folder)
    assert (report["unlabeled"], report["classes"], report["scored"]) == (22, [], None)


def test_mistakes_in_the_call_are_named(folder, monkeypatch):
    with pytest.raises(UserError, match="unknown settings label;"):
        check(folder, label="votes.csv")
    monkeypatch.setitem(sys.modules, "PIL", None)
    with pytest.raises(UserError, match=r"pip install .*\[train\]"):
        check(folder)


def test_notes_stay_short_and_json_has_every_place(folder, capsys):
    with (folder / "votes.csv").open("a") as file:
        file.writelines(f"\nlost-{number}.png,4,0" for number in range(500))
    assert run(folder) == 0
    text = capsys.readouterr().out
    assert len(text.splitlines()) < 25 and "image from image; counts from cat, dog" in text
    assert len(check(folder, labels=folder / "votes.csv")["problems"][1]["places"]) == 501


def test_one_image_is_not_ready_and_a_score_of_one_class_is_noted(folder, tmp_path_factory):
    Image.new("L", (8, 8)).save((lone := tmp_path_factory.mktemp("lone")) / "a.png")
    assert not check(lone)["ready"]
    (folder / "votes.csv").write_text("image,label,split\n0,cat,\n1,dog,\n2,cat,test")
    problems = check(folder, labels=folder / "votes.csv")["problems"]
    assert "only 1 of the 2 classes, so its scores say nothing of dog" in problems[-1]["message"]
