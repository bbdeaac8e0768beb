import pytest
from PIL import Image

from fuzzykernels.data import sources
from fuzzykernels.data.image_set import UNKNOWN, Split
from fuzzykernels.data.options import DataOptions
from fuzzykernels.data.splits import complete_splits, scored_split
from fuzzykernels.errors import UserError


def read(folder, names, note=print):
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        Image.new("L", (20, 30)).save(folder / name, "PNG")
    return sources.read(folder, DataOptions(image_size=8), note)


def table(data):
    columns = (data.splits.tolist(), data.truth.tolist(), data.labels.tolist())
    return dict(zip(data.names, zip(*columns, strict=True), strict=True))


@pytest.mark.parametrize("unlabeled", ["unlabeled", "Unlabelled"])
def test_foc_layout_shows_training_only_the_labels_under_train(tmp_path, unlabeled):
    expected = {
        "train/007/a.PNG": (Split.TRAIN, 0, 0),
        "train/Crustacé, big/day 1/b.png": (Split.TRAIN, 1, 1),
        "val/007/c.png": (Split.VAL, 0, UNKNOWN),
        "test/Crustace\u0301, big/d.png": (Split.TEST, 1, UNKNOWN),
        f"{unlabeled}/007/e.png": (Split.UNLABELED, 0, UNKNOWN),
        f"{unlabeled}/f.png": (Split.UNLABELED, UNKNOWN, UNKNOWN),
        f"{unlabeled}/cruise 4/g.png": (Split.UNLABELED, UNKNOWN, UNKNOWN),
    }
    data = read(tmp_path, expected)
    assert data.classes == ("007", "Crustacé, big")
    assert table(data) == expected


def test_class_folders_are_all_labelled_and_clutter_is_skipped(tmp_path):
    notes = []
    clutter = [".DS_Store", "a/._1.png", "a/Thumbs.db", "__MACOSX/a/1.png", "a/notes.txt"]
    data = read(tmp_path, ["a/1.png", "b/2.png", *clutter], notes.append)
    assert table(data) == {"a/1.png": (Split.TRAIN, 0, 0), "b/2.png": (Split.TRAIN, 1, 1)}
    assert len(notes) == 1 and "notes.txt" in notes[0]


@pytest.mark.parametrize("names", [["1.png", "2.png"], ["unlabeled/1.png", "unlabeled/x/2.png"]])
def test_a_folder_with_no_labels_is_all_unlabelled(tmp_path, names):
    data = read(tmp_path, names)
    assert table(data) == dict.fromkeys(names, (Split.UNLABELED, UNKNOWN, UNKNOWN))
    assert data.classes == () and scored_split(data) is None
    assert complete_splits(data, 0) is data


def test_new_images_are_prepared_and_named_as_for_training(make_images, pixels):
    names = ["train/b/1.png", "train/a/2.png", "val/a/0.png"]
    folder = make_images(names)
    data = sources.read(folder, DataOptions(image_size=8), print)
    for each in (data, sources.read_new_images(folder, (3, 8, 8), print)):
        store, found = each.images, each.names
        assert pixels(store)[:, 0, 0, 0].tolist() == [10 * names.index(name) for name in found]
        assert sorted(found) == sorted(names)


def test_too_many_files_are_refused(tmp_path, monkeypatch):
    monkeypatch.setattr("fuzzykernels.data.folders.MAX_FILES", 2)
    with pytest.raises(UserError, match="past the limit of 2 files"):
        read(tmp_path, ["1.png", "2.png", "3.png"])


def test_each_linked_folder_is_read_once_and_none_above(tmp_path, make_images):
    root, notes = tmp_path / "project" / "images", []
    make_images(["project/stranger.png", "elsewhere/3.png", "beside.png"], tmp_path)
    make_images([f"c{number}/{number}.png" for number in range(11)], root)
    for number in range(11):
        for other in range(11):
            (root / f"c{number}" / f"to {other}").symlink_to(f"../c{other}")
    (root / "c0" / "project").symlink_to("../..")
    (tmp_path / "elsewhere" / "up").symlink_to("..")
    for name in ("a", "b"):
        (root / name).symlink_to(tmp_path / "elsewhere")
    names = read(root, [], notes.append).names
    assert sorted(names) == sorted(["a/3.png", *(f"c{n}/{n}.png" for n in range(11))])
    assert "read already (122)" in str(notes) and "c0/project/" in str(notes)


@pytest.mark.parametrize(
    ("tops", "inner"),
    [
        (["cat", "dog"], ["day 1", "day 2"]),
        (["0", "1", "2019"], [""]),
        (["party", "plates", "train"], [""]),
    ],
)
def test_classes_that_only_resemble_places_or_splits_are_read(tmp_path, tops, inner):
    data = read(tmp_path, [f"{top}/{name}/1.png" for top in tops for name in inner])
    assert data.classes == tuple(tops)


@pytest.mark.parametrize("path", ["{split}/{name}", "{name}/{split}"])
@pytest.mark.parametrize(
    "splits",
    [
        ("training", "validation", "testing"),
        ("Train_set", "dev", "Test Data"),
        ("seg_train", "seg_val", "seg_test"),
    ],
)
def test_splits_are_read_however_they_are_spelt_and_nested(tmp_path, path, splits):
    expected = {
        path.format(split=folder, name=name) + "/1.png": (split, number, -1 if split else number)
        for folder, split in zip(splits, (Split.TRAIN, Split.VAL, Split.TEST), strict=True)
        for number, name in enumerate(["cat", "dog"])
    }
    data = read(tmp_path, expected)
    assert data.classes == ("cat", "dog") and table(data) == expected


def test_class_folders_that_differ_by_case_or_spacing_are_one(tmp_path):
    names = ["sea star/1", "sea star/2", "Sea  Star/3", "A/4", "a/5"]
    assert read(tmp_path, [f"{name}.png" for name in names]).classes == ("A", "a", "sea star")
    kept = sources.read(tmp_path, DataOptions(classes="sea star,Sea  Star"), print)
    assert kept.classes == ("A", "Sea  Star", "a", "sea star")


@pytest.mark.parametrize(
    ("names", "message"),
    [
        (["notes.txt"], "holds no images"),
        (["a/train/1.png", "a/val/2.png", "b/train/3.png", "b/4.png"], r"outside.*\n  b/4.png"),
        (["a/1.png"], "at least two classes"),
        (["a/1.png", "b/2.png", "3.png"], r"in no class folder.*\n.*3.png"),
        (["train/a/1.png", "train/b/2.png", "val/3.png"], r"in no class folder.*\n.*3.png"),
        (["train/a/1.png", "train/b/2.png", "old/a/3.png"], r"outside train/.*\n  old/a/3.png"),
        (["train/a/1.png", "train/b/2.png", "val/c/3.png"], "'c', which has no training images"),
    ],
)
def test_bad_layout_is_refused_with_its_cause(tmp_path, names, message):
    with pytest.raises(UserError, match=message):
        read(tmp_path, names)


def test_a_test_folder_inside_a_class_is_kept_apart(tmp_path):
    data = read(tmp_path, ["a/1.png", "b/2.png", "b/test/3.png"])
    assert table(data)["b/test/3.png"] == (Split.TEST, 1, UNKNOWN)
