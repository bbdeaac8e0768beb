"""What a person has done outlasts every command, and private details stay out of shared files."""

import json
import os
import zipfile
from pathlib import Path

import pytest
import timm
from pages import content_of
from safetensors.torch import save_file

from fuzzykernels import files
from fuzzykernels.audit import audit
from fuzzykernels.data import check
from fuzzykernels.errors import UserError
from fuzzykernels.features.computed import Features
from fuzzykernels.report import report
from fuzzykernels.train import export, predict, select


@pytest.fixture
def first(desk):
    """Two people agree on rows 0 to 59, and disagree on 60. The others have no vote."""
    desk.features(90)
    rows = [(n, who, "ab"[n % 2]) for n in range(60) for who in ("p@example.org", "q")]
    desk.write(
        "votes.csv", [("image", "annotator", "label"), *rows, (60, "p", "a"), (60, "q", "b")]
    )
    desk.train("first", "foc-light", labels="votes.csv")


@pytest.fixture
def backbone(desk, monkeypatch):
    monkeypatch.setenv("FUZZYKERNELS_CACHE", str(desk.folder / "cache"))
    (model := desk.folder / "secret-project" / "model").mkdir(parents=True)
    save_file(timm.create_model("test_resnet").state_dict(), model / "model.safetensors")
    config = {
        "architecture": "test_resnet",
        "num_classes": 1000,
        "pretrained_cfg": {"classifier": "fc"},
    }
    (model / "config.json").write_text(json.dumps(config))
    return {"backbone": f"local-dir:{model}", "data": "images", "image_size": 32}


def test_an_edit_is_a_person_s_label_in_every_later_round(desk, first):
    desk.review("first", "reviewed.csv", "a")
    for image, label in {70: "b", 60: "b", 0: "b", 71: ""}.items():
        desk.edit("reviewed.csv", image, label=label)
    audit("x.npy", "audit", labels="reviewed.csv")
    desk.train("second", "foc-light", labels="audit/labels.csv")
    rows = desk.review("second", "again.csv", "a", shown=range(90))
    assert [(rows[n]["label"], rows[n]["source"]) for n in ("70", "60", "0")] == [
        ("b", "votes")
    ] * 3
    assert json.loads(rows["0"]["voters"]) == [
        ["p@example.org", "a", 1],
        ["q", "a", 1],
        ["", "b", 1],
    ]
    assert rows["71"]["label"] != "a" and rows["72"]["label"] == "a"


def test_an_added_row_is_one_more_vote(desk, first):
    desk.review("first", "reviewed.csv", "a")
    with Path("reviewed.csv").open("a") as file:
        file.write("70,b\n60,b\n")
    desk.train("second", "foc-light", labels="reviewed.csv")
    rows = desk.review("second", "again.csv", "")
    assert (rows["70"]["label"], rows["70"]["source"]) == ("b", "votes")
    assert (rows["60"]["label"], json.loads(rows["60"]["people_voted"])) == ("", {"a": 1, "b": 2})


def test_a_copied_row_is_asked_about_and_rows_of_votes_add_up(desk, first):
    rows = list(desk.review("first", "reviewed.csv", "a").values())
    desk.write("reviewed.csv", [rows[70] | {"label": "b"}, *rows])
    with pytest.raises(UserError, match="two rows"):
        desk.train("second", labels="reviewed.csv")
    desk.write("own.csv", [("image", "label", "source"), (0, "a", "votes"), (0, "b", "votes")])
    assert check("x.npy", labels="own.csv")["fuzzy"] == 1


def test_a_strike_lasts_and_takes_off_an_unseen_label(desk, first):
    assert desk.review("first", "reviewed.csv", "a", struck=[70])["70"]["label"] == ""
    desk.train("second", "foc-light", labels="reviewed.csv")
    assert desk.review("second", "same.csv", "a", shown=[70])["70"]["label"] == ""
    assert desk.review("second", "other.csv", "b")["70"]["label"] == "b"
    for number, label in enumerate(["", "b"]):
        assert desk.review("second", f"{number}.csv", label, struck=[71])["71"]["label"] == ""


@pytest.mark.parametrize(
    "cells", [{"struck": "a"}, {"voters": "[1]"}, {"voters": "", "people_voted": '{"a": -1}'}]
)
def test_a_damaged_history_is_named(desk, first, cells):
    desk.review("first", "reviewed.csv", "a")
    desk.edit("reviewed.csv", 3, **cells)
    with pytest.raises(UserError, match=r"is damaged.*\n  line 5"):
        desk.train("second", labels="reviewed.csv")


def test_the_second_report_shows_people_s_votes_and_names_nobody(desk, first):
    desk.review("first", "reviewed.csv", "b")
    desk.train("second", "foc-light", labels="reviewed.csv")
    images = content_of(desk.folder / "second/report.html")["images"]
    assert (images["60"]["votes"], images["60"]["guess"]) == ([[0, 1], [1, 1]], ["b", "cluster"])
    assert all(each["votes"] == [] for row, each in images.items() if int(row) > 60)
    assert all(
        "example.org" not in Path(run, "report.html").read_text() for run in ("first", "second")
    )


def test_a_run_outlasts_its_label_file_and_changes_to_its_images(desk, capsys):
    desk.pictures(names := [f"{n}.png" for n in range(30)])
    desk.write("votes.csv", [("image", "label"), *zip(names, "ab" * 10, strict=False)])
    desk.train("run", "foc-light", "images", labels="votes.csv")
    page, labels = Path("run/report.html").read_bytes(), desk.review("run", "before.csv", "a")
    Path("votes.csv").unlink()
    Path("images/3.png").rename("images/renamed.png")
    desk.pictures(["00.png", "new/1.png"])
    assert report("run").read_bytes() == page and desk.review("run", "after.csv", "a") == labels
    desk.pictures(["4.png"])
    pictured = {
        each["name"] for each in content_of(report("run"))["images"].values() if each["picture"]
    }
    assert pictured == set(names) - {"4.png"} and "1 of the run's images" in capsys.readouterr().err


def test_a_changed_page_is_kept_beside_the_new_one(desk, first):
    report("first")
    assert not list(Path("first").glob("*kept*"))
    Path("first/report.html").write_text("my notes")
    report("first")
    assert Path("first/report-kept-1.html").read_text() == "my notes"


def test_predict_replaces_only_what_it_wrote(desk):
    desk.pictures(f"{c}/{n}.png" for c in "ab" for n in range(3))
    desk.train("run", data="images")
    predict("run", "images", "new.csv")
    desk.edit("new.csv", "a/0.png", predicted="mine")
    Path("images/broken.png").write_bytes(b"")
    Path("other-skipped.csv").write_text("mine")
    for out, more in (("new.csv", {}), ("other.csv", {}), ("x.npy", {"embeddings": "x.npy"})):
        with pytest.raises(UserError, match=r"choose another --out|of its own"):
            predict("run", "images", out, skip_unreadable=True, **more)
    assert "mine" in Path("new.csv").read_text() and Path("other-skipped.csv").read_text() == "mine"


def killed(*arguments, **options):
    raise KeyboardInterrupt


def test_a_command_that_was_stopped_runs_again(desk, first, monkeypatch):
    for place, command in {
        "fuzzykernels.audit.run.render": lambda: audit("x.npy", "audit", labels="votes.csv"),
        "fuzzykernels.survey.predicting.write_csv": lambda: predict(
            "first", "x.npy", "p.csv", embeddings="e.npy"
        ),
        "fuzzykernels.survey.selection.write_csv": lambda: select(
            "x.npy", 3, "s.csv", sheet="s.xlsx"
        ),
        "fuzzykernels.report.reviewing.applying.write_label_file": lambda: desk.review(
            "first", "r.csv", "a", ecotaxa="e.tsv"
        ),
    }.items():
        with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
            patch.setattr(place, killed)
            command()
        Path("audit/report.html.0123abcd.partial").touch()
        command()
    assert all(Path(name).exists() for name in ("audit/report.html", "p.csv", "s.csv", "r.csv"))


def test_new_images_cost_only_themselves_and_other_files_stay(desk, backbone, monkeypatch):
    mine = [
        Path("cache", kind, name)
        for kind in ("features", "images")
        for name in ("a.npy", "b.features", "c.images", "d.partial")
    ]
    for path in mine:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.touch()
        os.utime(path, (0, 0))
    desk.pictures(f"{c}/{n}.png" for c in "ab" for n in range(20))
    desk.train("first", **backbone, augmentation="any-orientation")
    desk.pictures(["a/new.png", "b/new.png"])
    seen, of_view = [], Features.of_view
    monkeypatch.setattr(
        Features,
        "of_view",
        lambda self, view, *rest: seen.append(len(view)) or of_view(self, view, *rest),
    )
    desk.train("second", **backbone, augmentation="any-orientation")
    assert max(seen) == 2 and all(path.exists() for path in mine)
    fresh = predict("second", "images")
    stored = {row["image"]: float(row["confidence"]) for row in desk.read("second/predictions.csv")}
    assert fresh["confidence"] == pytest.approx([stored[name] for name in fresh["image"]], abs=1e-4)
    assert len(files.cached_files(Path("cache/features"), r"\w{32}-\w+\.features")) == 2


def test_shared_files_hold_no_folder_and_no_hidden_comment(desk, backbone):
    desk.pictures((f"{c}/{n}.jpg" for c in "ab" for n in range(3)), comment="secret-project")
    desk.train("run", **backbone)
    export("run", "model.onnx")
    select("images", 2, sheet="sheet.xlsx", backbone="study-cnn", image_size=16)
    with zipfile.ZipFile("sheet.xlsx") as sheet:
        contents = [sheet.read(name) for name in sheet.namelist()]
    contents += [
        Path(name).read_bytes()
        for name in ("run/weights.safetensors", "run/report.html", "model.onnx")
    ]
    for private in ("secret-project", desk.folder.name, str(Path(files.__file__).parent)):
        assert not any(private.encode() in each for each in contents)
