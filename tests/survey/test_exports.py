"""What `predict` hands to other tools."""

import csv
import errno
import os
import shutil

import pytest
from PIL import Image
from survey.conftest import write

from fuzzykernels.errors import UserError
from fuzzykernels.survey import count
from fuzzykernels.survey.predicting import sort_images
from fuzzykernels.train import predict


@pytest.fixture(scope="module")
def run(quick, tmp_path_factory):
    quick("foc-light", folder := tmp_path_factory.mktemp("run"))
    return folder


def files(folder):
    return {
        p.relative_to(folder).as_posix(): p.read_bytes() for p in folder.rglob("*") if p.is_file()
    }


@pytest.mark.parametrize("can_link", [True, False])
def test_sorting_keeps_the_originals_and_can_be_repeated(
    run, squares, tmp_path, monkeypatch, can_link
):
    def refuse(*paths):
        raise OSError(errno.EXDEV, "another disk")

    if not can_link:
        monkeypatch.setattr(os, "link", refuse)
    before, into = files(squares), tmp_path / "sorted"
    table = predict(run, squares, sort_into=into, groups="^[^/]+")
    assert table["group"] == [name.partition("/")[0] for name in table["image"]]
    expected = {
        f"{c}/{n}": before[n] for n, c in zip(table["image"], table["predicted"], strict=True)
    }
    assert files(into) == expected and files(squares) == before
    (last := into / next(iter(expected))).unlink()
    predict(run, squares, sort_into=into)
    assert files(into) == expected

    last.unlink()
    last.write_text("mine")
    with pytest.raises(UserError, match="holds other files"):
        predict(run, squares, tmp_path / "out.csv", sort_into=into)
    assert last.read_text() == "mine" and not (tmp_path / "out.csv").exists()
    with pytest.raises(UserError, match="read twice"):
        predict(run, squares, sort_into=squares / "sorted")


def test_a_class_s_name_leads_nowhere_else(squares, tmp_path):
    names = [path.relative_to(squares).as_posix() for path in sorted(squares.rglob("*.png"))[:5]]
    sort_images(squares, names, ["..", "../up", "/root", "Ab", "aB"], tmp_path / "in")
    assert [each.name for each in tmp_path.iterdir()] == ["in"]
    found = {each.name for each in (tmp_path / "in").iterdir()}
    assert found == {"__", "_._up", "_root", "Ab", "aB-2"}


def table_of(path):
    with path.open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file, delimiter="\t"))[1:]


def test_ecotaxa_gets_predictions_and_no_validated_object(run, squares, tmp_path):
    (new := tmp_path / "new").mkdir()
    statuses = ["validated", "dubious", "predicted", "unclassified"]
    lines = ["img_file_name\tobject_id\tobject_annotation_status\tobject_annotation_category"]
    for number, (status, path) in enumerate(zip(statuses, squares.glob("val/*/*"), strict=False)):
        shutil.copy(path, new / f"{number}.png")
        lines.append(f"{number}.png\tobject-{number}\t{status}\t{'old' * (number < 3)}")
    (export := tmp_path / "export.tsv").write_text("\n".join(lines))
    predicted = predict(run, new, ecotaxa=(out := tmp_path / "ecotaxa_new.tsv"), labels=export)[
        "predicted"
    ]
    rows = table_of(out)
    assert [row["object_id"] for row in rows] == ["object-2", "object-3"]
    assert [row["object_annotation_category"].lstrip("'") for row in rows] == predicted[2:]
    assert {row["object_annotation_status"] for row in rows} == {"predicted"}

    Image.new("RGB", (8, 8)).save(new / "4.png")
    predict(run, new, ecotaxa=out)  # The run knows people's labels of the others, by their pixels.
    assert [row["object_id"] for row in table_of(out)] == ["4"]


def test_earlier_checks_count_a_new_folder(run, squares, tmp_path):
    (new := tmp_path / "new" / "week-2").mkdir(parents=True)
    for path in squares.glob("unlabeled/blé/*"):
        with Image.open(path) as image:
            image.rotate(90).save(new / path.name)
    rows = [
        (p.relative_to(squares).as_posix(), p.parent.name) for p in squares.glob("unlabeled/*/*")
    ]
    checked = write(tmp_path / "checks.csv", [("image", "label"), *rows])
    table = count(run, new.parent, groups="^[^/]+", checked=checked)["counts"]
    assert set(table["group"]) == {"week-2"} and sum(table["count"]) == pytest.approx(8, abs=0.3)
    assert table["count"][table["class"].index("blé")] > 7
