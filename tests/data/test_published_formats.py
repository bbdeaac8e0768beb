"""COCO, JSON Lines, lists of paths, Roboflow and Camtrap DP, as their makers write them."""

import json

import pytest

from fuzzykernels.data import sources
from fuzzykernels.data.image_set import Split
from fuzzykernels.data.options import DataOptions
from fuzzykernels.errors import UserError

ONE_EACH = {"a": {"fox": 1}, "b": {"snowy owl": 1}}


def coco(annotations, names="abcd"):
    categories = [{"id": n, "name": name} for n, name in enumerate(["all", "fox", "snowy owl"])]
    images = [{"id": f"i{n}", "file_name": f"{n}.png", "location": n < "c"} for n in names]
    rows = [{"image_id": f"i{n}", "category_id": at, **more} for n, at, more in annotations]
    return json.dumps({"info": {}, "images": images, "annotations": rows, "categories": categories})


def test_coco_has_a_vote_for_each_category_in_an_image(read_labels, tallies):
    boxes = [("a", 1, {"bbox": [0, 0, 1, 1]})] * 3 + [("b", 2, {}), ("d", 1, {"score": 0.9})]
    content = coco([*boxes, ("c", 1, {}), ("c", 1, {}), ("c", 2, {})])
    data = read_labels(content, name="v.json", groups="location")
    assert tallies(data) == ONE_EACH | {"c": {"fox": 1, "snowy owl": 1}}
    assert data.classes == ("fox", "snowy owl") and data.groups.tolist() == [0, 0, 1, 1]


@pytest.mark.parametrize(
    ("name", "content"),
    [
        (
            "metadata.jsonl",
            '{"file_name": "a.png", "label": "fox"}\n\n'
            '{"label": ["snowy owl"], "file_name": "b.png"}\r\n'
            '{"file_name": "c.png", "label": null}',
        ),
        (
            "v.ndjson",
            '{"image": "a.png", "species": "fox"}\n{"image": "b.png", "species": "snowy owl"}',
        ),
        (
            "v.json",
            '[{"image": "a", "label": "fox"}, {"image": "b", "label": "snowy owl"},'
            '{"image": "c", "label": NaN}]',
        ),
        (
            "v.jsonl",
            '{"image": "a", "fox": 1, "snowy owl": 0}\n{"image": "b", "fox": 0, "snowy owl": 1}',
        ),
        ("train.txt", "a.png fox\nb.png   snowy owl\nc.png\n"),
        (
            "train.txt",
            'Labels, March\n\npath label\nimages/a.png fox\r\n"b.png" "snowy owl"',
        ),
        ("v.tsv", "a.png\tfox\nb.png\tsnowy owl"),
        ("v.csv", "a.png,fox,\nb.png, snowy owl,\n,,"),
        ("v.txt", "a.ppm fox\nb.heic snowy owl"),
    ],
)
def test_lines_of_json_or_of_text(read_labels, tallies, name, content):
    assert tallies(read_labels(content, name=name)) == ONE_EACH


def test_a_listed_path_may_hold_spaces_or_lack_its_suffix(read_labels, tallies):
    images, expected = ["day 1/a v1.2 b.png", "b.png"], {"day 1/a v1.2 b": {"3": 1}, "b": {"07": 1}}
    assert tallies(read_labels("day 1/a v1.2 b.png 3\nb.png 07", images, "v.txt")) == expected
    stems = read_labels("day 1/a v1.2 b 3\nb 07", images, "v.txt", label_format="list")
    assert tallies(stems) == expected


EXPORTS = {
    "_classes.csv": lambda n: (
        f"filename, Unlabeled, fox, snowy owl\n1.png, 0, {n}, {1 - n}\n2.png, 1, 0, 0"
    ),
    "_annotations.coco.json": lambda n: coco([("1", 2 - n, {})], "12"),
    "metadata.jsonl": lambda n: json.dumps(
        {"file_name": "1.png", "label": ["snowy owl", "fox"][n]}
    ),
}


@pytest.mark.parametrize("name", EXPORTS)
def test_an_export_with_a_file_in_each_split(make_images, advised, tallies, name):
    splits = {"train": 1, "valid": 0, "test": 1}
    folder = make_images([f"{split}/{n}.png" for split in splits for n in (1, 2)])
    for split, label in splits.items():
        (folder / split / name).write_text(EXPORTS[name](label))
    with pytest.raises(UserError) as caught:
        sources.read(folder, DataOptions(), print)
    data = sources.read(folder, DataOptions(**advised(caught.value, "--labels")), print)
    expected = {"train/1": {"fox": 1}, "valid/1": {"snowy owl": 1}, "test/1": {"fox": 1}}
    assert tallies(data) == expected and data.classes == ("fox", "snowy owl")
    placed = [int(data.splits[data.names.index(f"{name}.png")]) for name in expected]
    assert placed == [Split.TRAIN, Split.VAL, Split.TEST]
    one = sources.read(folder, DataOptions(labels=str(folder / "valid" / name)), print)
    assert tallies(one) == {"valid/1": {"snowy owl": 1}}


MEDIA = """mediaID,deploymentID,filePath,fileName
m1,d1,media/a.png,IMG_1.JPG
m2,d1,https://x.test/assets/77/file,b.png
m3,d2,https://x.test/assets/78/file,IMG_2.JPG
m4,d3,https://x.test/assets/79/file,IMG_2.JPG
m5,d3,media/e.png,"""
OBSERVATIONS = """observationID,deploymentID,mediaID,observationLevel,observationType,scientificName,count,classificationMethod,classifiedBy
o1,d1,m1,media,animal,Vulpes vulpes,3,human,x
o2,d1,m1,media,animal,Vulpes vulpes,1,human,x
o3,d1,m1,media,animal,Meles meles,1,machine,a model
o4,d1,m2,media,blank,NA,,human,x
o5,d2,m3,media,animal,Vulpes vulpes,1,human,x
o6,d2,m3,media,animal,Meles meles,1,human,x
o7,d3,m5,media,unclassified,,,,
o8,d3,m5,event,animal,Meles meles,1,human,x
o9,d3,m4,media,animal,Meles meles,1,human,x"""  # noqa: E501


@pytest.mark.parametrize("given", ["observations.csv", "datapackage.json", ""])
def test_camtrap_dp(make_images, tallies, given):
    folder = make_images(["media/a.png", "media/b.png", "d2/IMG_2.png", "media/e.png"])
    texts = {"media.csv": MEDIA, "observations.csv": OBSERVATIONS, "datapackage.json": "{}"}
    for name, text in texts.items():
        (folder / name).write_text(text)
    options = DataOptions(labels=str(folder / given), groups="deploymentID", image_size=8)
    data = sources.read(folder, options, print)
    assert tallies(data) == {
        "media/a": {"Vulpes vulpes": 1},
        "media/b": {"blank": 1},
        "d2/IMG_2": {"Vulpes vulpes": 1, "Meles meles": 1},
    }
    assert len(data.groups.unique()) == 3


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("v.json", coco([("a", 7, {})]), r"not listed.*\n  annotation 1"),
        ("v.json", '{"images": [{"id": 1}], "categories": []}', "not as COCO has it"),
        ("v.json", coco([]).replace('"ib"', '"ia"'), "two images with the id ia"),
        ("v.jsonl", '{"image": "a", "label": "x"}\n{"image', "line 2: this is not valid JSON"),
        ("v.jsonl", '"a.png"', "line 1: expected an object"),
        ("v.jsonl", '{"image": "a", "label": ["x", "y"]}', "not one class"),
        ("v.txt", "a.png 1 2 3 4", "not a path and one label"),
        ("v.txt", "image label count\na.png cat 9", "over two columns"),
        ("v.txt", "a.png cat train", "not a path and one label"),
        ("v.txt", "a.png cat 0.93", "not a path and one label"),
        ("v.csv", "a.png,x,cat", "not a path and one label"),
        ("v.txt", "a.png cat\nb.png dog\nc dog", "line 3"),
        ("observations.csv", OBSERVATIONS, "Camtrap DP, whose images are listed in .*media.csv"),
    ],
    ids=lambda value: value[:24],
)
def test_a_bad_file_is_refused_with_its_cause(read_labels, name, content, message):
    with pytest.raises(UserError, match=message):
        read_labels(content, name=name)


def test_categories_of_one_name_and_rejected_offers(read_labels, tallies):
    content = json.loads(coco([("a", 1, {}), ("b", 2, {})]))
    for each, parent in zip(content["categories"], ("none", "bird", "fish"), strict=True):
        each |= {"name": "other", "supercategory": parent}
    assert read_labels(json.dumps(content), name="v.json").classes == ("other<bird", "other<fish")
    rows = [{"image": "a", "label": "fox", "answer": answer} for answer in ("accept", "reject")]
    assert tallies(read_labels("\n".join(map(json.dumps, rows)), name="v.jsonl")) == {
        "a": {"fox": 1}
    }
