import json

import numpy as np
import pytest

from fuzzykernels.data.image_set import UNKNOWN, Split
from fuzzykernels.data.splits import scored_split
from fuzzykernels.errors import UserError
from fuzzykernels.tables import write_csv

CLASSES = ("007", "none")
VOTES = [[3, 0], [1, 2], [1, 1], [0, 0]]
CAST = {"a": ["007"] * 3, "b": ["none", "007", "none"], "c": ["007", "", "none"], "d": [""] * 3}
ROWS = [(f"{n}.png", who, v) for n, row in CAST.items() for who, v in zip("xyz", row, strict=True)]
TABLES = {
    "plain": [("image", "label"), *((name, label) for name, _, label in ROWS)],
    "long": [("image", "annotator", "label"), *ROWS],
    "wide-counts": [
        ("image", *CLASSES),
        *((f"{name}.png", str(x), str(y)) for name, (x, y) in zip(CAST, VOTES, strict=True)),
    ],
    "wide-annotators": [("image", *"xyz"), *((f"{n}.png", *row) for n, row in CAST.items())],
}
SAVED = {
    "as it is": lambda text: text,
    "semicolons": lambda text: text.replace(",", ";"),
    "tabs": lambda text: text.replace(",", "\t"),
    "capitals": lambda text: text.replace("image", "Image Name").replace("label", "LABEL"),
    "spaces": lambda text: text.replace(",", " ,  "),
    "blank rows": lambda text: "\n" + text.replace("\n", "\n,,\n\n"),
    "title": lambda text: "Name,Ada\nVotes, by image; March\n\n" + text,
    "windows": lambda text: "\ufeff" + text.replace("\n", "\r\n").replace("a.png", r"images\a.png"),
    "quoted": lambda text: '"' + text.replace(",", '","').replace("\n", '"\n"') + '"',
    "row numbers": lambda text: "," + text.replace("\n", "\n1,"),
    "trailing commas": lambda text: text.replace("\n", ",,\n"),
    "repeated header": lambda text: text + "\n" + text.partition("\n")[0],
}


def text(rows):
    return "\n".join(",".join(row) for row in rows)


@pytest.mark.parametrize("saved", SAVED)
@pytest.mark.parametrize("kind", TABLES)
def test_every_table_gives_the_same_votes_however_it_is_saved(read_labels, kind, saved):
    # Two columns of small numbers in four rows might as well be annotators.
    given = kind if kind == "wide-counts" else None
    data = read_labels(SAVED[saved](text(TABLES[kind])), label_format=given)
    assert data.classes == CLASSES and data.votes.tolist() == VOTES


def test_dcic_counts_repeats_and_skips_nulls(read_labels):
    rows = [{"image_path": f"images/{n}", "class_label": label or None} for n, _, label in ROWS]
    sets = [{"annotations": rows[:4]}, {"annotations": rows[4:]}]
    data = read_labels(json.dumps(sets), name="annotations.json")
    assert data.classes == CLASSES and data.votes.tolist() == VOTES


def test_a_count_matrix_follows_the_sorted_paths(read_labels):
    images = ["x/d.png", "x/e.png", "y/10.png", "y/9.png"]
    data = read_labels(
        np.array(VOTES), images, "votes.npy", classes='b, "a, small"', row_order="text"
    )
    assert data.classes == ("b", "a, small")
    assert [data.votes[data.names.index(name)].tolist() for name in images] == VOTES


@pytest.mark.parametrize(
    ("options", "fuzzy", "labels"),
    [
        ({}, [0, 1, 1, 0], [0, UNKNOWN, UNKNOWN, UNKNOWN]),
        ({"certain": 2 / 3}, [0, 0, 1, 0], [0, 1, UNKNOWN, UNKNOWN]),
        ({"certain": 0.5}, [0, 0, 1, 0], [0, 1, UNKNOWN, UNKNOWN]),
        ({"fuzzy_labels": True}, [0, 1, 1, 0], [0, 1, UNKNOWN, UNKNOWN]),
    ],
)
def test_only_certain_images_train_and_a_tie_has_no_class(read_labels, options, fuzzy, labels):
    data = read_labels(text(TABLES["plain"]), **options)
    assert data.truth.tolist() == [0, 1, UNKNOWN, UNKNOWN]
    assert data.fuzzy.tolist() == fuzzy and data.labels.tolist() == labels
    assert data.splits.tolist() == [Split.UNLABELED if n < 0 else Split.TRAIN for n in labels]
    assert scored_split(data) is None


def test_a_share_that_is_stored_rounded_still_reaches_the_threshold(read_labels):
    shares = np.array([[0.9, 0.1], [0.89, 0.11], [0.1, 0.9], [0, 0]], np.float32)
    assert read_labels(shares, name="v.npy", certain=0.9).fuzzy.tolist() == [0, 1, 0, 0]


def test_an_annotators_last_label_counts(read_labels):
    data = read_labels("image,annotator,label\na.png,x,cat\na,y,dog\na,x,dog\nb,x,cat")
    assert data.votes[:2].tolist() == [[0, 2], [1, 0]]
    assert "line 2: x on a.png" in read_labels.notes


def test_counts_with_other_columns_and_nameless_rows(read_labels):
    table = (
        "Usage,Image name,sad,glad,NF,Total\nA,a,9,1,,10\nA,,0,0,10,10\nB,b,0,7,2,9\nB,c,9,0,0,9"
    )
    data = read_labels(table)
    assert data.classes == ("NF", "glad", "sad")
    assert data.votes.tolist() == [[0, 1, 9], [2, 7, 0], [0, 0, 9], [0, 0, 0]]
    assert "no image name (1):\n  line 3" in read_labels.notes
    assert read_labels(table, classes="Sad,glad").votes[:2].tolist() == [[9, 1], [0, 7]]


def test_numbers_that_may_be_labels_need_a_format_or_telling_names(read_labels):
    rows = "\na,1,1,1\nb,2,2,0\nc,0,0,0"
    with pytest.raises(UserError, match=r"ambiguous.*--classes x,y,z for counts"):
        read_labels("image,x,y,z" + rows)
    assert read_labels("image,x,y,z" + rows, label_format="wide-counts").classes == tuple("xyz")
    for data in (
        read_labels("image,x,y,z" + rows, label_format="wide-annotators"),
        read_labels("image,Rater 1,Rater 2,Rater 3" + rows),
    ):
        assert data.votes.tolist() == [[0, 3, 0], [1, 0, 2], [3, 0, 0], [0, 0, 0]]


def test_columns_beside_annotators_do_not_vote(read_labels):
    data = read_labels("image,x,y,site,Comment\na,cat,cat,north,cat\nb,dog,cat,south,")
    assert data.classes == ("cat", "dog") and data.votes[:2].tolist() == [[2, 0], [1, 1]]


def test_ecotaxa_in_latin_1(read_labels):
    rows = [
        "img_file_name,img_rank,object_id,object_annotation_category,object_annotation_status",
        '"[t]","[f]","[t]","[t]","[t]"',
        "d.png,1,o1,egg<other,validated",
        "a.png,0,o1,egg<other,validated",
        "b.png,0,o2,Crustacé,dubious",
        "c.png,0,o3,guess,predicted",
    ]
    content = "\n".join(rows).replace(",", "\t").encode("latin-1")
    with pytest.raises(UserError, match="--encoding latin-1"):
        read_labels(content)
    data = read_labels(content, encoding="latin-1")
    assert data.classes == ("Crustacé", "egg<other")
    assert data.votes.tolist() == [[0, 1], [1, 0], [0, 0], [0, 0]]
    assert data.fuzzy.tolist() == [0, 1, 0, 0] and data.labels.tolist() == [1, -1, -1, -1]


@pytest.mark.parametrize(
    ("name", "meant"),
    [
        ("x/a.png", "x/a.png"),
        (r".\x\a.png", "x/a.png"),
        ("images/y/a.png", "y/a.png"),
        (r"C:\old\y\a.png", "y/a.png"),
        ("x/a", "x/a.png"),
        ("007", "x/007.PNG"),
        ("007.png", "x/007.PNG"),
        ('"é, 1.5"', "y/e\u0301, 1.5.png"),
        ("7", None),
        ("y/007.PNG", None),
    ],
)
def test_names_find_their_image_and_no_other(read_labels, name, meant):
    images = ["x/a.png", "y/a.png", "x/007.PNG", "y/e\u0301, 1.5.png", "z.png"]
    data = read_labels(f"image,label\nz,dog\n{name},cat", images)
    assert {data.names[row] for row in data.rows(Split.TRAIN)} == {"z.png", meant} - {None}
    assert (f"missing (1):\n  line 3: {name}" in read_labels.notes) == (meant is None)


def test_two_folders_are_not_merged_into_one_image(read_labels):
    data = read_labels("image,label\nday1/a.png,cat\nday2/a.png,dog\nold/b.png,cat")
    assert data.votes.tolist() == [[0], [1], [0], [0]]


def test_what_the_csv_writer_protects_reads_back(read_labels, tmp_path):
    labels = {"-a.png": "=x", "b.png": "'y", "c.png": " +z", "d.png": "@"}
    write_csv(tmp_path / "own.csv", ["image", "label"], labels.items())
    data = read_labels((tmp_path / "own.csv").read_bytes(), labels)
    assert [data.classes[number] for number in data.labels] == list(labels.values())


def test_classes_that_look_alike_are_named(read_labels):
    data = read_labels("image,label\na,big_dog\nb,big\xa0dog\nc,-1\nd,1")
    assert data.classes == ("-1", "1", "big dog", "big_dog")
    assert "kept apart (1):\n  'big dog' and 'big_dog'" in read_labels.notes


DEPTHS = "image,x,y,z,depth\n" + "\n".join(["a,3,0,0,40", "b,0,3,0,50", "c,0,0,3,60"] * 4)


@pytest.mark.parametrize(
    ("content", "options", "message"),
    [
        ("", {}, "is empty"),
        ("cat,a.png\ndog,b.png", {}, "no header"),
        ("image,label", {}, "no row that names an image"),
        ("image,label\nq.png,cat", {}, "No row of the label file matches"),
        ("image,label\na.png,cat,big", {}, r"more cells.*\n  line 2"),
        ('image,label\na.png,"cat\nb.png,dog', {}, "line 2.*never closed"),
        ("image,label,Label\na,x,y", {}, "two columns named"),
        ("image,species,site\na,cat,north", {}, "share no label"),
        ("image,x,y,z\na,cat,cat,\nb,cat,cat,dog", {}, "z shares no label"),
        (DEPTHS, {}, "depth is never 0"),
        ("image,x,y\na,3,0\nb,0,3\nc,two,-1", {"classes": "x,y"}, r"'two' under x\n.*'-1' under y"),
        ("image,x,y\na,3,0", {"classes": "x,z"}, "no column 'z'"),
        ("image,label\na,x", {"label_format": "long"}, "no column 'annotator'"),
        (
            "image,label\na,x",
            {"label_format": "plain", "classes": "x,y"},
            "names 'y', which no image has",
        ),
        ("image,label\nc,x", {"images": ["x/c.png", "y/c.png"]}, "may be x/c.png or y/c.png"),
        ("image,label\na,x", {"certain": 90}, "--certain is 90"),
        ("image,label\na,x", {"encoding": "hex"}, "no text encoding"),
        ("PK", {"name": "votes.xlsx"}, "save the sheet as CSV"),
        ("<annotations/>", {"name": "cvat.xml"}, "XML is not read"),
        ("PK", {"name": "export.zip"}, "cannot unpack"),
        ("[{", {"name": "v.json"}, "not valid JSON"),
        ('{"a.png": "cat"}', {"name": "v.json"}, "not in DCIC's format"),
        ('[{"annotations": [{"image_path": "a"}]}]', {"name": "v.json"}, "annotation 1"),
        (np.ones((3, 2)), {"name": "v.npy"}, "3 rows, but there are 4 images"),
        (np.ones(4), {"name": "v.npy"}, r"shape \(4,\)"),
        (np.ones((4, 2)), {"name": "v.npy", "classes": "x,y,z"}, "3 names"),
        (np.full((4, 2), np.nan), {"name": "v.npy"}, "row 3: d.png"),
        (np.ones((4, 2), object), {"name": "v.npy"}, "no .npy file of plain numbers"),
        (np.ones((4, 5000), bool), {"name": "v.npy"}, "limit is 4,096"),
        ("", {"name": "v.npy"}, "is damaged"),
    ],
    ids=lambda value: value[:30] if isinstance(value, str) else "",
)
def test_bad_label_file_is_refused_with_its_cause(read_labels, content, options, message):
    with pytest.raises(UserError, match=message):
        read_labels(content, **options)


def test_a_file_past_the_limit_is_refused_unread(read_labels, monkeypatch):
    monkeypatch.setattr("fuzzykernels.data.labels.text.MAX_BYTES", 3)
    with pytest.raises(UserError, match="the limit for a label file"):
        read_labels(b"\xff" * 4)
